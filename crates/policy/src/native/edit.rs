//! Changes one policy of a compiled domain, in a time that does not depend on the others.
//!
//! A change that reaches further, or is at fault, gives `None`: only compiling the domain tells what
//! comes of it.

use std::sync::Arc;

use super::NativeDomain;
use super::compile::MAX_CHAIN;
use super::family::Family;
use super::policy::{Policy, PolicyId};
use crate::PolicyDef;

impl NativeDomain {
    pub(crate) fn with_policy(mut self, definition: &Arc<PolicyDef>) -> Option<Self> {
        let parent = match &definition.overrides {
            Some(target) => Some(self.policies.named(&target.value)?.id),
            None => None,
        };
        let old = self.policies.named(&definition.name).cloned();
        let id = old.as_ref().map_or_else(|| self.policies.take_id(), |old| old.id);
        let ancestors = || self.policies.chain(parent);
        if ancestors().count() >= MAX_CHAIN || ancestors().any(|it| it.id == id) {
            return None;
        }
        let mut policy = self.compile_one(definition, id, parent)?;
        if let Some(old) = old {
            let hands_down_the_same =
                (old.parent, old.shadow, &old.counting) == (policy.parent, policy.shadow, &policy.counting);
            if !old.overrides.is_empty() && !hands_down_the_same {
                return None;
            }
            self.detach(&old);
            policy.shadows_within = old.shadows_within - isize::from(old.shadow);
            policy.overrides = old.overrides;
        }
        self.attach(policy);
        Some(self)
    }

    pub(crate) fn without_policy(mut self, name: &str) -> Option<Self> {
        let old = self.policies.named(name).filter(|old| old.overrides.is_empty())?.clone();
        self.detach(&old);
        self.policies.remove(old.id);
        Some(self)
    }

    fn attach(&mut self, policy: Policy) {
        let (id, parent) = (policy.id, policy.parent);
        self.policies.insert(policy);
        self.count(id, 1);
        let mut family = self.family(parent).clone();
        family.add(&self.policies[id], &self.policies);
        self.change_family(parent, |old| *old = family);
    }

    fn detach(&mut self, policy: &Policy) {
        self.count(policy.id, -1);
        self.change_family(policy.parent, Family::remove_one);
    }

    /// `step` is 1 for a policy that has come, and -1 for one that is about to go.
    pub(super) fn count(&mut self, id: PolicyId, step: isize) {
        let policy = &self.policies[id];
        self.tally.count(policy, step);
        if policy.shadow {
            for id in Vec::from_iter(self.policies.chain(Some(policy.id)).map(|it| it.id)) {
                self.policies.change(id, |it| it.shadows_within += step);
            }
        }
    }

    pub(super) fn family(&self, parent: Option<PolicyId>) -> &Family {
        parent.map_or(&self.roots, |id| &self.policies[id].overrides)
    }

    pub(super) fn change_family(&mut self, parent: Option<PolicyId>, change: impl FnOnce(&mut Family)) {
        match parent {
            Some(id) => self.policies.change(id, |parent| change(&mut parent.overrides)),
            None => change(&mut self.roots),
        }
    }
}
