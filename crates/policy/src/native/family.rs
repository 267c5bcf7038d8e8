//! Sibling policies, indexed so that one can join without the rest being indexed again.
//!
//! They lie in tiers, each with an [`Index`] and far smaller than the one before. A newcomer starts a
//! tier, which swallows the earlier ones that are not far larger. So 100,000 siblings have at most three
//! tiers, and the largest is built again once in some 3,000 changes.
//!
//! Nothing leaves a tier. An entry that is out of date only offers one more policy to try.

use std::sync::Arc;

use smallvec::SmallVec;

use super::index::{Candidates, Index};
use super::policies::Policies;
use super::policy::{Policy, PolicyId};
use super::view::View;

/// Indexing this many takes well under a millisecond.
#[cfg(not(test))]
const SMALL_TIER: usize = 256;
#[cfg(not(test))]
const TIER_RATIO: usize = 32;
/// So that a test with a few policies has several tiers.
#[cfg(test)]
const SMALL_TIER: usize = 1;
#[cfg(test)]
const TIER_RATIO: usize = 2;

pub(super) type Members<'d> = SmallVec<[&'d Policy; 8]>;

#[derive(Clone, Debug, Default)]
pub(super) struct Family {
    /// `None` for the roots.
    parent: Option<PolicyId>,
    size: usize,
    tiers: SmallVec<[Arc<Tier>; 2]>,
}

#[derive(Debug)]
struct Tier {
    ids: Vec<PolicyId>,
    index: Index,
}

impl Tier {
    fn of(members: &[&Policy]) -> Arc<Self> {
        let ids = members.iter().map(|policy| policy.id).collect();
        Arc::new(Self { ids, index: Index::of(members.iter().copied()) })
    }
}

impl Family {
    pub fn of(parent: Option<PolicyId>, members: &[&Policy]) -> Self {
        Self { parent, size: members.len(), tiers: [Tier::of(members)].into_iter().collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.size == 0
    }

    /// `newcomer` must be among `policies` already.
    pub fn add(&mut self, newcomer: &Policy, policies: &Policies) {
        self.parent = newcomer.parent;
        self.size += 1;
        let mut ids = vec![newcomer.id];
        while let Some(tier) = self.tiers.last() {
            if tier.ids.len() > SMALL_TIER.max(TIER_RATIO * ids.len()) {
                break;
            }
            ids.extend_from_slice(&tier.ids);
            self.tiers.pop();
        }
        ids.sort_unstable();
        ids.dedup();
        let members: Vec<_> = ids.iter().filter_map(|id| self.member(*id, policies)).collect();
        self.tiers.push(Tier::of(&members));
    }

    pub fn remove_one(&mut self) {
        self.size -= 1;
        if self.is_empty() {
            self.tiers.clear();
        }
    }

    /// Every member that matches, once, and perhaps a few that do not.
    pub fn candidates<'d>(&self, view: &View, policies: &'d Policies) -> Members<'d> {
        let mut ids = Candidates::new();
        self.tiers.iter().for_each(|tier| tier.index.collect(view, &mut ids));
        ids.sort_unstable();
        ids.dedup();
        ids.iter().filter_map(|id| self.member(*id, policies)).collect()
    }

    /// The oldest first. One that has been changed may come twice.
    pub fn members<'d>(&self, policies: &'d Policies) -> impl DoubleEndedIterator<Item = &'d Policy> {
        self.tiers.iter().flat_map(|tier| &tier.ids).filter_map(|id| self.member(*id, policies))
    }

    fn member<'d>(&self, id: PolicyId, policies: &'d Policies) -> Option<&'d Policy> {
        policies.get(id).filter(|policy| policy.parent == self.parent)
    }
}
