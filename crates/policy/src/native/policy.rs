//! A compiled policy, with all that it inherits filled in.

use std::cmp::Reverse;
use std::sync::Arc;

use quotaline_core::{Limit, Namespace, OnStoreFailure, Scope};
use smallvec::SmallVec;

use super::condition::Condition;
use super::family::Family;
use super::index::Need;
use super::names::AttributeId;
use super::pattern::{Captures, Pattern, Specificity};
use super::policies::Policies;
use super::view::{Subject, Value, View};
use crate::{Action, DescriptorSet, Label, Layer, PolicyDef};

/// A policy's place in its domain, which it keeps while others come and go.
pub(super) type PolicyId = usize;

#[derive(Clone, Debug)]
pub(super) struct Policy {
    pub id: PolicyId,
    pub name: String,
    pub definition: Arc<PolicyDef>,
    pub layer: Layer,
    pub rank: i64,
    pub parent: Option<PolicyId>,
    pub overrides: Family,
    pub shadow: bool,
    /// The shadow policies among it and its overrides at any depth.
    pub shadows_within: isize,
    /// `path` comes first, as the others may look at what it captures.
    pub conditions: Arc<[Condition]>,
    /// Whether a policy could see what its `path` captures, or its `route`.
    pub binds: bool,
    pub action: Option<(Action, Label)>,
    pub limits: Vec<(Limit, Label)>,
    pub counting: Counting,
}

/// All that a policy hands down to its overrides, but for being a shadow.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Counting {
    /// The policy whose counters these are.
    pub owner: PolicyId,
    pub namespace: Namespace,
    /// In order of name.
    pub per: Vec<AttributeId>,
    /// If not, the values are the ones that the policy with the `per` saw.
    pub has_own_per: bool,
    pub cost_key: Option<String>,
    pub charge_denied: Option<bool>,
    pub resettable: bool,
    pub ignores_gate: bool,
    pub scope: Scope,
    pub on_store_failure: OnStoreFailure,
}

/// Among rivals the greatest wins. The fields are in the order in which they decide, and then the name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Strength {
    pub rank: i64,
    pub layer: Layer,
    pub attributes: usize,
    /// Of the patterns that matched, the greatest first.
    pub specificities: SmallVec<[Specificity; 4]>,
}

impl Policy {
    /// Binds what the path captures, which the caller must undo. Gives the descriptors that matched, or
    /// else the condition that failed.
    pub fn test<'v>(
        &'v self,
        view: &mut View<'v>,
        mut matched: impl FnMut(&Pattern),
    ) -> Result<DescriptorSet, &'v Condition> {
        let mut descriptors = DescriptorSet::default();
        for condition in self.conditions.iter() {
            let (pattern, from) = condition.test(view).ok_or(condition)?;
            matched(pattern);
            descriptors.extend(from);
            if self.binds && condition.attribute == AttributeId::PATH {
                bind_path(pattern, view);
            }
        }
        Ok(descriptors)
    }

    pub fn strongest_override<'d: 'v, 'v>(
        &self,
        view: &mut View<'v>,
        policies: &'d Policies,
        with_shadows: bool,
    ) -> Option<&'d Policy> {
        let rivals = self.overrides.candidates(view, policies);
        let rivals = rivals.iter().filter(|rival| with_shadows || !rival.shadow);
        let matching = rivals.filter_map(|rival| Some((rival.strength_for(view)?, *rival)));
        let winner = matching.max_by(|one, two| one.0.cmp(&two.0).then_with(|| two.1.name.cmp(&one.1.name)));
        winner.map(|(_, winner)| winner)
    }

    /// `None` if it does not match.
    fn strength_for<'v>(&'v self, view: &mut View<'v>) -> Option<Strength> {
        let mark = view.mark();
        let mut specificities = SmallVec::new();
        let matches = self.test(view, |pattern| specificities.push(pattern.specificity)).is_ok();
        view.rewind(mark);
        matches.then(|| self.strength(specificities))
    }

    pub fn strength(&self, mut specificities: SmallVec<[Specificity; 4]>) -> Strength {
        specificities.sort_unstable_by_key(|specificity| Reverse(*specificity));
        let (rank, layer, attributes) = (self.rank, self.layer, self.conditions.len());
        Strength { rank, layer, attributes, specificities }
    }

    pub fn condition(&self, attribute: AttributeId) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.attribute == attribute)
    }

    /// Whether its own `path` may give `attribute` its value.
    pub fn sets(&self, attribute: AttributeId) -> bool {
        self.condition(AttributeId::PATH).is_some_and(|path| {
            attribute == AttributeId::ROUTE
                || path.patterns.iter().flat_map(Pattern::captured).any(|id| id == attribute)
        })
    }

    pub fn needs(&self) -> Vec<Need> {
        self.conditions.iter().filter(|it| !self.sets(it.attribute)).flat_map(Condition::needs).collect()
    }
}

fn bind_path<'v>(pattern: &'v Pattern, view: &mut View<'v>) {
    let Some(&path) = view.values(AttributeId::PATH).next() else { return };
    let mut captures = Captures::new();
    if pattern.captured().next().is_some() {
        pattern.capture(path.subject, &mut captures);
    }
    for (attribute, bytes) in captures.into_iter().chain([(AttributeId::ROUTE, pattern.text().as_bytes())]) {
        view.bind(Value { attribute, subject: Subject::new(bytes), from: path.from });
    }
}
