//! The policies of a domain, by id and by name. A copy shares all that it has not changed.

use std::ops::Index;
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, StackSync};

use super::policy::{Policy, PolicyId};

/// Copying one chunk, and the list of chunks, is microseconds' work for a million policies.
const CHUNK: usize = 256;

/// A call reads `chunks` alone, in two steps however many policies there are.
#[derive(Clone, Debug, Default)]
pub(super) struct Policies {
    chunks: Vec<Arc<[Option<Arc<Policy>>; CHUNK]>>,
    ids: RedBlackTreeMapSync<Arc<str>, PolicyId>,
    /// Those of removed policies.
    free: StackSync<PolicyId>,
}

impl Policies {
    pub fn len(&self) -> usize {
        self.ids.size()
    }

    pub fn get(&self, id: PolicyId) -> Option<&Policy> {
        self.chunks.get(id / CHUNK)?[id % CHUNK].as_deref()
    }

    pub fn named(&self, name: &str) -> Option<&Policy> {
        self.get(*self.ids.get(name)?)
    }

    pub fn by_id(&self) -> impl Iterator<Item = &Policy> {
        self.chunks.iter().flat_map(|chunk| chunk.iter().filter_map(Option::as_deref))
    }

    pub fn by_name(&self) -> impl Iterator<Item = &Policy> {
        self.ids.values().map(|id| &self[*id])
    }

    /// The policy, the one that it overrides, and so on.
    pub fn chain(&self, id: Option<PolicyId>) -> impl Iterator<Item = &Policy> {
        std::iter::successors(id.map(|id| &self[id]), |policy| policy.parent.map(|id| &self[id]))
    }

    /// An id that no policy has. The next policy to be inserted must take it.
    pub fn take_id(&mut self) -> PolicyId {
        let freed = self.free.peek().copied();
        self.free.pop_mut();
        freed.unwrap_or(self.len())
    }

    pub fn insert(&mut self, policy: Policy) {
        let id = policy.id;
        self.ids.insert_mut(policy.name.as_str().into(), id);
        *self.slot(id) = Some(Arc::new(policy));
    }

    pub fn remove(&mut self, id: PolicyId) {
        if let Some(policy) = self.slot(id).take() {
            self.ids.remove_mut(policy.name.as_str());
            self.free.push_mut(id);
        }
    }

    pub fn change(&mut self, id: PolicyId, change: impl FnOnce(&mut Policy)) {
        self.slot(id).as_mut().map(Arc::make_mut).map(change);
    }

    fn slot(&mut self, id: PolicyId) -> &mut Option<Arc<Policy>> {
        while self.chunks.len() <= id / CHUNK {
            self.chunks.push(Arc::new([const { None }; CHUNK]));
        }
        &mut Arc::make_mut(&mut self.chunks[id / CHUNK])[id % CHUNK]
    }
}

impl Index<PolicyId> for Policies {
    type Output = Policy;

    fn index(&self, id: PolicyId) -> &Policy {
        self.get(id).expect("a policy is removed only when no other refers to it")
    }
}
