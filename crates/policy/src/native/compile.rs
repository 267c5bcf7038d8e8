//! From the definitions of one domain's policies to a [`NativeDomain`].

use std::cmp::Reverse;
use std::collections::BTreeSet;

use bytes::Bytes;
use quotaline_core::{Limit, MAX_CHARGES, Namespace, Scope};

use super::condition::Condition;
use super::index::Index;
use super::names::{AttributeId, Names};
use super::path::PathStyle;
use super::pattern::{Context, Pattern};
use super::policy::{Counting, Policy, PolicyId};
use super::{NativeDomain, lint};
use crate::rate::describe_period;
use crate::{
    Action, ConditionDef, DomainSettings, Label, Located, Mode, Outcome, PolicyDef, Problem, Problems,
    did_you_mean,
};

/// The most policies in a chain of overrides.
const MAX_CHAIN: usize = 32;

struct Compiler<'a> {
    domain: &'a str,
    /// In order of name.
    definitions: Vec<&'a PolicyDef>,
    parents: Vec<Option<PolicyId>>,
    path_style: PathStyle,
    names: Names,
    problems: &'a mut Problems,
}

impl NativeDomain {
    /// If `problems` has errors afterwards, the result must not be used.
    pub fn compile(
        name: &str,
        settings: &DomainSettings,
        definitions: Vec<&PolicyDef>,
        problems: &mut Problems,
    ) -> Self {
        let DomainSettings { ignore_case, ignore_trailing_slash, .. } = *settings;
        let path_style = PathStyle { ignore_case, ignore_trailing_slash };
        let definitions = distinct(definitions, problems);
        let mut compiler = Compiler {
            domain: name,
            definitions,
            parents: Vec::new(),
            path_style,
            names: Names::default(),
            problems,
        };
        compiler.link();
        let mut policies: Vec<_> = (0..compiler.definitions.len()).map(|id| compiler.policy(id)).collect();
        for id in 0..policies.len() {
            if policies[id].shadow {
                compiler.chain(id).for_each(|id| policies[id].leads_to_shadow = true);
            }
        }
        let names = compiler.names;
        if names.id(b"route").is_some() {
            policies.iter_mut().for_each(|policy| policy.binds = true);
        }
        let families = families(&policies);
        let mut roots = Index::default();
        for (parent, children) in &families {
            let index = Index::of(children.iter().map(|id| &policies[*id]));
            *parent.map_or(&mut roots, |parent| &mut policies[parent].overrides) = index;
        }
        let cost_keys: BTreeSet<_> = policies.iter().filter_map(|it| it.counting.cost_key.clone()).collect();
        let has_shadow = policies.iter().any(|policy| policy.shadow);
        let domain =
            Self { policies, roots, names, cost_keys: Vec::from_iter(cost_keys), path_style, has_shadow };
        // A policy with an error is incomplete, and would draw false warnings.
        if !problems.has_errors() {
            lint::check(&domain, &families, problems);
        }
        domain
    }
}

/// The roots, under `None`, and the overrides of each policy that has any.
pub(super) type Families = std::collections::BTreeMap<Option<PolicyId>, Vec<PolicyId>>;

fn families(policies: &[Policy]) -> Families {
    let mut families = Families::new();
    policies.iter().for_each(|policy| families.entry(policy.parent).or_default().push(policy.id));
    families
}

/// One definition for each name, in order: that of the highest layer.
fn distinct<'a>(mut definitions: Vec<&'a PolicyDef>, problems: &mut Problems) -> Vec<&'a PolicyDef> {
    definitions.sort_by_key(|it| (&it.name, Reverse(it.layer)));
    definitions.dedup_by(|later, first| {
        if later.name == first.name && later.layer == first.layer {
            let message = format!("the domain has a policy `{}` at {} too", first.name, first.location);
            let problem = Problem::error(message).at(&later.location).key("name");
            problems.push(problem.hint("give each policy of a domain its own name"));
        }
        later.name == first.name
    });
    definitions
}

impl<'a> Compiler<'a> {
    /// Finds what each policy overrides, and cuts the links that are at fault.
    fn link(&mut self) {
        self.parents = (0..self.definitions.len()).map(|id| self.parent(id)).collect();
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
            self.parents[id] = None;
        }
    }

    fn parent(&mut self, id: PolicyId) -> Option<PolicyId> {
        /// Each guess reads every name.
        const MAX_GUESSES: usize = 100;
        let Located { value: target, location } = self.definitions[id].overrides.as_ref()?;
        let parent = self.definitions.binary_search_by_key(&target, |it| &it.name).ok();
        if parent.is_none() {
            let others =
                self.definitions.iter().map(|it| &*it.name).filter(|it| *it != self.definitions[id].name);
            let guess = (self.problems.0.len() < MAX_GUESSES).then(|| did_you_mean(target, others)).flatten();
            let hint =
                guess.map_or("name a policy of the same domain".into(), |it| format!("did you mean `{it}`?"));
            let problem = Problem::error(format!("the domain `{}` has no policy `{target}`", self.domain));
            self.problems.push(problem.at(location).key("overrides").hint(hint));
        }
        parent
    }

    /// The policy, the one that it overrides, and so on.
    fn chain(&self, id: PolicyId) -> impl Iterator<Item = PolicyId> {
        std::iter::successors(Some(id), |id| self.parents[*id])
    }

    fn inherited<T>(&self, id: PolicyId, field: impl Fn(&'a PolicyDef) -> Option<T>) -> Option<T> {
        self.chain(id).find_map(|id| field(self.definitions[id]))
    }

    fn is_shadow(&self, id: PolicyId) -> bool {
        self.chain(id).any(|id| self.definitions[id].mode == Some(Mode::Shadow))
    }

    fn policy(&mut self, id: PolicyId) -> Policy {
        let definition = self.definitions[id];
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
            policy_index: id,
            by_cost: counting.cost_key.is_none(),
            cost_key: counting.cost_key.clone().unwrap_or_default().into(),
            resettable: self.inherited(id, |it| it.resettable).unwrap_or(false),
            shadow,
        };
        let (action, limits) = match &definition.outcome {
            Outcome::Action(action) => (Some((*action, label)), Vec::new()),
            Outcome::Limits(limits) => (None, self.limits(limits, &label)),
        };
        Policy {
            id,
            name: definition.name.clone(),
            location: definition.location.clone(),
            layer: definition.layer,
            rank: definition.rank,
            parent: self.parents[id],
            overrides: Index::default(),
            shadow,
            leads_to_shadow: false,
            binds: conditions.iter().flat_map(|it| &it.patterns).any(|it| it.captured().next().is_some()),
            conditions,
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
                    lint::check_pattern(value, context.path.is_some())
                }
                Err(problem) => Some(*problem),
            };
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
            owner,
            namespace: Namespace::new(identity.map(str::as_bytes)),
            has_own_per: has_own_per(id),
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
