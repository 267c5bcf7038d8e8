//! From the definitions of one domain's policies to a [`NativeDomain`].

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use quotaline_core::{Limit, MAX_CHARGES, Namespace, Scope};

use super::condition::Condition;
use super::family::Family;
use super::names::{AttributeId, Names};
use super::path::PathStyle;
use super::pattern::{Context, Pattern};
use super::policy::{Counting, Policy, PolicyId};
use super::{NativeDomain, mistakes};
use crate::rate::describe_period;
use crate::{
    Action, ConditionDef, DomainSettings, Label, Located, Mode, Outcome, PolicyDef, Problem, Problems,
    Severity, did_you_mean,
};

/// The most policies in a chain of overrides.
pub(crate) const MAX_CHAIN: usize = 32;

/// A problem, and the policy that has it.
pub(crate) struct Fault {
    pub policy: Arc<PolicyDef>,
    pub problem: Problem,
}

/// It knows a policy by its position in `definitions`, which is its id when a whole domain is compiled.
struct Compiler<'a> {
    domain: &'a str,
    definitions: &'a [Arc<PolicyDef>],
    ids: Vec<PolicyId>,
    parents: Vec<Option<usize>>,
    path_style: PathStyle,
    names: Names,
    problems: Problems,
    faults: Vec<Fault>,
}

impl NativeDomain {
    /// No two definitions may have one name. If a fault is an error, the domain must not be used.
    pub(crate) fn compile(
        name: &str,
        settings: &DomainSettings,
        definitions: Vec<Arc<PolicyDef>>,
    ) -> (Self, Vec<Fault>) {
        let DomainSettings { ignore_case, ignore_trailing_slash, .. } = *settings;
        let path_style = PathStyle { ignore_case, ignore_trailing_slash };
        let (policies, roots, names, tally) = Default::default();
        let mut domain = Self { policies, roots, names, tally, path_style };
        let mut compiler = Compiler::new(name, &definitions, &domain);
        compiler.link();
        let mut policies: Vec<_> = (0..definitions.len()).map(|id| compiler.policy(id)).collect();
        if compiler.names.id(b"route").is_some() {
            policies.iter_mut().for_each(|policy| policy.binds = true);
        }
        domain.names = compiler.names;
        domain.fill(policies);
        (domain, compiler.faults)
    }

    fn fill(&mut self, policies: Vec<Policy>) {
        let mut siblings = BTreeMap::<_, Vec<_>>::new();
        policies.iter().for_each(|policy| siblings.entry(policy.parent).or_default().push(policy));
        let families: Vec<_> =
            siblings.into_iter().map(|(parent, members)| (parent, Family::of(parent, &members))).collect();
        policies.into_iter().for_each(|policy| self.policies.insert(policy));
        for (parent, family) in families {
            self.change_family(parent, |empty| *empty = family);
        }
        (0..self.policies.len()).for_each(|id| self.count(id, 1));
    }

    /// `None` if it has an error, or is the first to use `route`, which all the others then have to bind.
    pub(super) fn compile_one(
        &mut self,
        definition: &Arc<PolicyDef>,
        id: PolicyId,
        parent: Option<PolicyId>,
    ) -> Option<Policy> {
        let ancestors = self.policies.chain(parent).map(|it| (Arc::clone(&it.definition), it.id));
        let (chain, ids): (Vec<_>, Vec<_>) =
            [(Arc::clone(definition), id)].into_iter().chain(ancestors).unzip();
        let parents = (1..chain.len()).map(Some).chain([None]).collect();
        let mut compiler = Compiler { ids, parents, ..Compiler::new(&definition.domain, &chain, self) };
        let mut policy = compiler.policy(0);
        let uses_route = self.names.id(b"route").is_some();
        policy.binds |= uses_route;
        self.names = compiler.names;
        let is_sound = compiler.faults.iter().all(|fault| fault.problem.severity != Severity::Error);
        (is_sound && uses_route == self.names.id(b"route").is_some()).then_some(policy)
    }
}

impl<'a> Compiler<'a> {
    fn new(name: &'a str, definitions: &'a [Arc<PolicyDef>], domain: &NativeDomain) -> Self {
        Self {
            domain: name,
            definitions,
            ids: (0..definitions.len()).collect(),
            parents: Vec::new(),
            path_style: domain.path_style,
            names: domain.names.clone(),
            problems: Problems::default(),
            faults: Vec::new(),
        }
    }

    /// The problems found since the last call are this policy's.
    fn blame(&mut self, id: PolicyId) {
        let policy = &self.definitions[id];
        let faults = self.problems.0.drain(..).map(|problem| Fault { policy: Arc::clone(policy), problem });
        self.faults.extend(faults);
    }

    /// Finds what each policy overrides, and cuts the links that are at fault.
    fn link(&mut self) {
        let ids = self.definitions.iter().enumerate().map(|(id, it)| (it.name.as_str(), id)).collect();
        self.parents = (0..self.definitions.len()).map(|id| self.parent(id, &ids)).collect();
        for (id, definition) in self.definitions.iter().enumerate() {
            let (Some(target), Some(_)) = (&definition.overrides, self.chain(id).nth(MAX_CHAIN)) else {
                continue;
            };
            let ancestors = || self.chain(id).skip(1).take(MAX_CHAIN);
            let problem = if let Some(length) = ancestors().position(|other| other == id) {
                let circle: Vec<_> =
                    self.chain(id).take(length + 2).map(|id| &*self.definitions[id].name).collect();
                Problem::error(format!("the overrides go in a circle: {}", circle.join(" -> ")))
            } else if self.chain(id).take(2 * MAX_CHAIN).collect::<BTreeSet<_>>().len() > MAX_CHAIN {
                Problem::error(format!("a chain of overrides has more than {MAX_CHAIN} policies"))
            } else {
                // It leads into a circle, which is reported and cut at one of its own policies.
                continue;
            };
            let hint = "a chain must end at a policy that overrides nothing";
            self.problems.push(problem.at(&target.location).key("overrides").hint(hint));
            self.blame(id);
            self.parents[id] = None;
        }
    }

    fn parent(&mut self, id: PolicyId, ids: &HashMap<&str, PolicyId>) -> Option<PolicyId> {
        /// Each guess reads every name.
        const MAX_NAMES_READ: usize = 200_000;
        let Located { value: target, location } = self.definitions[id].overrides.as_ref()?;
        let parent = ids.get(target.as_str()).copied();
        if parent.is_none() {
            let others =
                self.definitions.iter().map(|it| &*it.name).filter(|it| *it != self.definitions[id].name);
            let is_affordable = self.faults.len() * ids.len() < MAX_NAMES_READ;
            let guess = is_affordable.then(|| did_you_mean(target, others)).flatten();
            let hint =
                guess.map_or("name a policy of the same domain".into(), |it| format!("did you mean `{it}`?"));
            let problem = Problem::error(format!("the domain `{}` has no policy `{target}`", self.domain));
            self.problems.push(problem.at(location).key("overrides").hint(hint));
            self.blame(id);
        }
        parent
    }

    /// The policy, the one that it overrides, and so on.
    fn chain(&self, id: PolicyId) -> impl Iterator<Item = PolicyId> {
        std::iter::successors(Some(id), |id| self.parents[*id])
    }

    fn inherited<T>(&self, id: PolicyId, field: impl Fn(&'a PolicyDef) -> Option<T>) -> Option<T> {
        self.chain(id).find_map(|id| field(&self.definitions[id]))
    }

    fn is_shadow(&self, id: PolicyId) -> bool {
        self.chain(id).any(|id| self.definitions[id].mode == Some(Mode::Shadow))
    }

    fn policy(&mut self, id: PolicyId) -> Policy {
        let definition = &self.definitions[id];
        let shadow = self.is_shadow(id);
        if shadow && definition.mode == Some(Mode::Enforce) {
            let problem = Problem::error("an override of a shadow policy cannot be enforced");
            let hint = "enforce the policy that it overrides, or remove `mode`";
            self.problems.push(problem.at(&definition.location).key("mode").hint(hint));
        }
        let mut conditions: Vec<_> =
            definition.conditions.iter().map(|it| self.condition(it, definition)).collect();
        conditions.sort_by_key(|condition| condition.attribute != AttributeId::PATH);
        let counting = self.counting(id);
        let label = Label {
            policy: definition.name.clone().into(),
            header_name: Label::escape(&definition.name).into(),
            policy_index: self.ids[id],
            by_cost: counting.cost_key.is_none(),
            cost_key: counting.cost_key.clone().unwrap_or_default().into(),
            resettable: counting.resettable,
            shadow,
        };
        let (action, limits) = match &definition.outcome {
            Outcome::Action(action) => (Some((*action, label)), Vec::new()),
            Outcome::Limits(limits) => (None, self.limits(limits, &label)),
        };
        self.blame(id);
        Policy {
            id: self.ids[id],
            name: definition.name.clone(),
            definition: Arc::clone(definition),
            layer: definition.layer,
            rank: definition.rank,
            parent: self.parents[id].map(|parent| self.ids[parent]),
            overrides: Family::default(),
            shadow,
            shadows_within: 0,
            binds: conditions.iter().flat_map(|it| &it.patterns).any(|it| it.captured().next().is_some()),
            conditions: conditions.into(),
            action,
            limits,
            counting,
        }
    }

    fn condition(&mut self, condition: &ConditionDef, policy: &PolicyDef) -> Condition {
        let attribute = self.names.intern(&condition.attribute);
        let mut context = Context {
            names: &mut self.names,
            path: (attribute == AttributeId::PATH).then_some(self.path_style),
            restricts: match &policy.outcome {
                Outcome::Action(action) => *action == Action::Deny,
                Outcome::Limits(_) => policy.overrides.is_none(),
            },
        };
        let mut patterns = Vec::with_capacity(condition.patterns.len());
        for Located { value, location } in &condition.patterns {
            let problem = match Pattern::new(value, &mut context) {
                Ok(pattern) => {
                    patterns.push(pattern);
                    mistakes::check_pattern(value, context.path.is_some())
                }
                Err(problem) => Some(*problem),
            };
            // A router's exact route is two patterns in one place.
            let last = self.problems.0.last().and_then(|it| it.location.as_ref());
            let is_repeat = last.is_some_and(|it| it.span() == location.span());
            let problem = problem.filter(|it| it.severity == Severity::Error || !is_repeat);
            self.problems.0.extend(problem.map(|it| it.at(location).key(&condition.attribute)));
        }
        Condition::new(attribute, patterns)
    }

    fn counting(&mut self, id: PolicyId) -> Counting {
        let has_own_per = |id: PolicyId| self.definitions[id].per.is_some() || self.parents[id].is_none();
        // The first shadow policy of a chain must not touch the counters of the enforced one above it.
        let starts_shadow =
            |id: PolicyId| self.parents[id].is_some_and(|it| self.is_shadow(it) != self.is_shadow(id));
        let owner = self.chain(id).find(|id| has_own_per(*id) || starts_shadow(*id)).unwrap_or(id);
        let per: BTreeSet<_> = self.inherited(id, |it| it.per.as_ref()).into_iter().flatten().collect();
        let cost_key = self.inherited(id, |it| it.cost_key.clone());
        let scope = self.inherited(id, |it| it.scope).unwrap_or_default();
        // Part of the stored format. It holds all that gives a count its meaning, and no limit.
        let place = if scope == Scope::Local { "local" } else { "shared" };
        let identity = [self.domain, &self.definitions[owner].name, place, cost_key.as_deref().unwrap_or("")];
        let identity = identity.into_iter().chain(per.iter().map(|name| name.as_str()));
        Counting {
            owner: self.ids[owner],
            namespace: Namespace::new(identity.map(str::as_bytes)),
            has_own_per: has_own_per(id),
            resettable: self.inherited(id, |it| it.resettable).unwrap_or(false),
            ignores_gate: self.inherited(id, |it| it.ignore_gate).unwrap_or(false),
            charge_denied: self.inherited(id, |it| it.charge_denied),
            on_store_failure: self.inherited(id, |it| it.on_store_failure).unwrap_or_default(),
            per: per.iter().map(|name| self.names.intern(name)).collect(),
            cost_key,
            scope,
        }
    }

    fn limits(&mut self, limits: &[Located<Limit>], label: &Label) -> Vec<(Limit, Label)> {
        if let Some(excess) = limits.get(MAX_CHARGES) {
            let problem = Problem::error(format!("a policy has at most {MAX_CHARGES} limits"));
            self.problems.push(problem.at(&excess.location).key("limits").hint("remove some"));
            return Vec::new();
        }
        let labelled = limits.iter().enumerate().map(|(position, Located { value: limit, location })| {
            let earlier = || limits[..position].iter().map(|it| &it.value);
            if earlier().any(|other| other.shares_counter_with(limit)) {
                let problem = Problem::error("two limits have the same algorithm and period");
                self.problems.push(problem.at(location).key("limits").hint("keep the stricter one"));
            }
            let name = String::from_utf8_lossy(&label.header_name);
            let header_name = match earlier().filter(|other| other.period() == limit.period()).count() {
                _ if limits.len() == 1 => label.header_name.clone(),
                0 => Bytes::from(format!("{name}:{}", describe_period(limit))),
                twins => Bytes::from(format!("{name}:{}:{}", describe_period(limit), twins + 1)),
            };
            (
                limit.clone(),
                Label { header_name, by_cost: label.by_cost && !limit.is_in_flight(), ..label.clone() },
            )
        });
        labelled.collect()
    }
}
