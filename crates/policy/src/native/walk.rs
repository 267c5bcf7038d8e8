//! The path of a call through a domain's policies. It allocates nothing for an ordinary call.

use quotaline_core::{Amount, Charge, Effect, Group, MAX_CHARGES, Role};
use smallvec::SmallVec;

use super::NativeDomain;
use super::cost;
use super::names::AttributeId;
use super::policy::Policy;
use super::view::{Given, Mark, Value, View};
use crate::{Action, Call, CallError, DescriptorSet, Origin, Plan, PolicyAction};

/// Repeated keys multiply. This bounds the combinations that one call tries.
const MAX_COMBINATIONS: usize = 16 * MAX_CHARGES;

/// The enforced pass does not see shadow policies, so they cannot change what it finds. The shadow pass
/// goes as if all were enforced, and keeps only what ends at a shadow policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    Enforced,
    Shadow,
}

/// Follows a walk, to explain it. `()` does nothing, at no cost.
pub(super) trait Trace<'d> {
    /// The overrides of `parent`, or the roots, are about to be tried.
    fn choosing<'v>(&mut self, _parent: Option<&Policy>, _view: &mut View<'v>)
    where
        'd: 'v,
    {
    }
    fn replaced(&mut self, _parent: &'d Policy, _winner: &'d Policy) {}
    fn applied(&mut self, _policy: &'d Policy, _values: &[&[u8]], _amount: Amount) {}
}

impl Trace<'_> for () {}

/// What a policy hands down to its override.
#[derive(Clone, Copy, Default)]
struct Legacy {
    /// The view of the policy whose `per` is in force.
    per_mark: Mark,
    descriptors: DescriptorSet,
}

struct Walk<'d, 'w, 't, T> {
    domain: &'d NativeDomain,
    call: &'w Call<'w, 't>,
    trace: &'w mut T,
    plan: &'w mut Plan<'d>,
    pass: Pass,
    has_repeats: bool,
    combinations: usize,
    /// Whether some reading of the path was not exempt.
    limited: bool,
}

pub(super) fn plan<'d>(
    domain: &'d NativeDomain,
    call: &Call,
    trace: &mut impl Trace<'d>,
) -> Result<Plan<'d>, CallError> {
    cost::check_names(call, &domain.tally.cost_keys)?;
    let mut given = Given::default();
    given.read(call, &domain.names);
    let mut plan = Plan::default();
    let (pass, has_repeats) = (Pass::Enforced, given.has_repeats);
    let mut walk =
        Walk { domain, call, trace, plan: &mut plan, pass, has_repeats, combinations: 0, limited: false };
    walk.each_reading(&given.values)?;
    walk.settle_action();
    if domain.tally.shadows > 0 && walk.plan.action.is_none() {
        walk.pass = Pass::Shadow;
        // Shadow charges that find no room are left out, for they must not fail the call.
        walk.each_reading(&given.values).ok();
    }
    Ok(plan)
}

impl<'d, T: Trace<'d>> Walk<'d, '_, '_, T> {
    fn each_reading(&mut self, given: &[Value]) -> Result<(), CallError> {
        let mut paths = given.iter().filter(|value| value.attribute == AttributeId::PATH).peekable();
        if paths.peek().is_none() {
            return self.roots(&mut View::new(given));
        }
        paths.try_for_each(|path| {
            self.domain.path_style.readings(path.subject.bytes, |subject| {
                let mut view = View::new(given);
                view.bind(Value { subject, ..*path });
                self.roots(&mut view)
            })
        })
    }

    /// Walks one reading. An exemption lifts the charges of that reading alone.
    fn roots<'v>(&mut self, view: &mut View<'v>) -> Result<(), CallError>
    where
        'd: 'v,
    {
        let (charges, earlier_action) = (self.plan.charges.len(), self.plan.action.take());
        self.trace.choosing(None, view);
        let mut roots = self.domain.roots.candidates(view, &self.domain.policies);
        // By name, so that nothing depends on the order of files or of changes.
        roots.sort_unstable_by_key(|root| &root.name);
        for &root in &roots {
            if if self.pass == Pass::Shadow { root.shadows_within > 0 } else { !root.shadow } {
                self.visit(root, Legacy::default(), view)?;
            }
        }
        match self.plan.action {
            Some(_) => self.keep_charges(charges),
            None => self.limited = true,
        }
        earlier_action.into_iter().for_each(|action| self.act(action));
        Ok(())
    }

    /// One denied reading denies the call, but it takes all of them to exempt it.
    fn settle_action(&mut self) {
        if self.limited && !self.plan.is_denied() {
            self.plan.action = None;
        } else {
            self.keep_charges(0);
            self.plan.missing_attributes.clear();
        }
    }

    fn keep_charges(&mut self, count: usize) {
        self.plan.charges.truncate(count);
        self.plan.origins.truncate(count);
    }

    fn act(&mut self, action: PolicyAction<'d>) {
        if self.plan.action.is_none() || (action.action == Action::Deny && !self.plan.is_denied()) {
            self.plan.action = Some(action);
        }
    }

    fn visit<'v>(
        &mut self,
        policy: &'d Policy,
        mut legacy: Legacy,
        view: &mut View<'v>,
    ) -> Result<(), CallError>
    where
        'd: 'v,
    {
        let mark = view.mark();
        if let Ok(descriptors) = policy.test(view, |_| {}) {
            if let Some(attribute) = self.repeated_key(policy, view) {
                self.visit_each_value(policy, attribute, legacy, view)?;
            } else {
                legacy.descriptors.extend(descriptors);
                if policy.counting.has_own_per {
                    legacy.per_mark = view.mark();
                }
                match self.strongest_override(policy, view) {
                    Some(winner) => self.visit(winner, legacy, view)?,
                    None => self.apply(policy, legacy, view)?,
                }
            }
        }
        view.rewind(mark);
        Ok(())
    }

    fn repeated_key(&self, policy: &Policy, view: &View) -> Option<AttributeId> {
        let per = if self.has_repeats { &policy.counting.per[..] } else { &[] };
        per.iter().copied().find(|attribute| view.values(*attribute).nth(1).is_some())
    }

    /// Each value has a counter of its own, and may find an override of its own.
    fn visit_each_value<'v>(
        &mut self,
        policy: &'d Policy,
        attribute: AttributeId,
        legacy: Legacy,
        view: &mut View<'v>,
    ) -> Result<(), CallError>
    where
        'd: 'v,
    {
        let mark = view.mark();
        for value in view.values(attribute).copied().collect::<SmallVec<[_; 4]>>() {
            self.combinations += 1;
            if self.combinations > MAX_COMBINATIONS {
                return Err(CallError::TooManyCharges);
            }
            view.bind(value);
            self.visit(policy, legacy, view)?;
            view.rewind(mark);
        }
        Ok(())
    }

    fn strongest_override<'v>(&mut self, parent: &'d Policy, view: &mut View<'v>) -> Option<&'d Policy>
    where
        'd: 'v,
    {
        if parent.overrides.is_empty() {
            return None;
        }
        self.trace.choosing(Some(parent), view);
        let winner = parent.strongest_override(view, &self.domain.policies, self.pass == Pass::Shadow)?;
        self.trace.replaced(parent, winner);
        Some(winner)
    }

    fn apply(&mut self, policy: &'d Policy, legacy: Legacy, view: &View) -> Result<(), CallError> {
        if policy.shadow != (self.pass == Pass::Shadow) {
            return Ok(());
        }
        self.plan.matched = true;
        if !policy.limits.is_empty() {
            return self.charge(policy, legacy, view);
        }
        self.trace.applied(policy, &[], Amount::ZERO);
        match policy.action.as_ref().map(|(action, label)| PolicyAction { action: *action, label }) {
            Some(action) if !policy.shadow => self.act(action),
            Some(action) if !self.plan.shadow_actions.contains(&action) => {
                self.plan.shadow_actions.push(action)
            }
            _ => {}
        }
        Ok(())
    }

    fn charge(&mut self, policy: &'d Policy, legacy: Legacy, view: &View) -> Result<(), CallError> {
        let counting = &policy.counting;
        let mut used = legacy.descriptors;
        let mut values = SmallVec::<[&[u8]; 4]>::new();
        for &attribute in &counting.per {
            let value = view.values_at(legacy.per_mark, attribute).next();
            match value {
                Some(value) => used.extend(value.from),
                None => self.note_missing(attribute),
            }
            let stand_in = || self.call.stand_in(self.domain.names.name(attribute));
            values.push(value.map_or_else(stand_in, |value| value.subject.bytes));
        }
        let counter = counting.namespace.counter(values.iter().copied());
        let price = cost::price(self.call, counting, used);
        self.trace.applied(policy, &values, price.amount);
        let role = if policy.shadow { Role::Shadow(self.group_of(policy)) } else { Role::Required };
        for (limit, label) in &policy.limits {
            let (amount, effect) = match limit.is_in_flight() {
                true => (cost::places(self.call), Effect::Take),
                false => (price.amount, price.effect),
            };
            let charge = Charge {
                role,
                effect,
                scope: counting.scope,
                on_store_failure: counting.on_store_failure,
                ignores_gate: counting.ignores_gate,
                ..Charge::new(counter, limit.clone(), amount)
            };
            self.add(charge, Origin { label, descriptors: price.descriptors })?;
        }
        Ok(())
    }

    fn note_missing(&mut self, attribute: AttributeId) {
        let name = self.domain.names.name(attribute);
        if self.pass == Pass::Enforced && !self.plan.missing_attributes.contains(&name) {
            self.plan.missing_attributes.push(name);
        }
    }

    /// A policy's group is the position of its first charge.
    fn group_of(&self, policy: &Policy) -> Group {
        Group(self.plan.origins.iter().take_while(|it| it.label.policy_index != policy.id).count() as u16)
    }

    /// A counter that a call reaches twice is charged once, by the stricter limit.
    fn add(&mut self, charge: Charge, origin: Origin<'d>) -> Result<(), CallError> {
        let Some(position) = self.plan.charges.iter().position(|other| other.key == charge.key) else {
            return self.plan.push(charge, origin);
        };
        let (known, known_origin) = (&mut self.plan.charges[position], &mut self.plan.origins[position]);
        known_origin.descriptors.extend(origin.descriptors);
        if (charge.effect != Effect::Refund, charge.amount) > (known.effect != Effect::Refund, known.amount) {
            (known.effect, known.amount) = (charge.effect, charge.amount);
        }
        if charge.limit.rate() < known.limit.rate() {
            (known.limit, known_origin.label) = (charge.limit, origin.label);
        }
        Ok(())
    }
}
