//! The descriptor tree, and the way of a descriptor's entries through it.

use bytes::Bytes;
use foldhash::HashMap;
use quotaline_core::{Limit, OnStoreFailure, Scope};
use smallvec::SmallVec;

use super::Metadata;
use super::wildcard::Wildcards;
use crate::{Attribute, Label};

/// A `rate_limit`, with what its descriptor says about it.
#[derive(Debug, Default, PartialEq)]
pub struct Rule {
    /// Such as `domain.key_value.key`: its name in statistics.
    pub path: String,
    /// Empty if it has none.
    pub name: Bytes,
    pub unlimited: bool,
    pub shadow: bool,
    pub quota: bool,
    pub metadata: Metadata,
    /// Whether its name in statistics holds any of a call's values.
    pub names_values: bool,
    pub(super) detailed_metric: bool,
    pub(super) limits: Vec<(Limit, Label)>,
    pub(super) replaces: Vec<Bytes>,
    pub(super) scope: Scope,
    pub(super) on_store_failure: OnStoreFailure,
    pub(super) charge_denied: Option<bool>,
}

impl Rule {
    /// That of its first limit. An unlimited rule has none.
    pub(crate) fn label(&self) -> Option<&Label> {
        self.limits.first().map(|(_, label)| label)
    }

    pub fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.limits.iter().map(|(limit, _)| limit)
    }
}

#[derive(Debug)]
pub(super) struct Node {
    /// `key_value`, or `key` for a node without a value.
    pub label: Box<str>,
    pub key_length: usize,
    pub share_threshold: bool,
    pub value_to_metric: bool,
    pub rule: Option<Box<Rule>>,
    pub children: Option<Box<Level>>,
}

impl Node {
    fn is_for(&self, key: &[u8]) -> bool {
        let own = &self.label.as_bytes()[..self.key_length];
        own == key || own.contains(&b'*')
    }

    /// What stands for an entry's value in its counter.
    pub fn counted_value<'a>(&'a self, entry: &Attribute<'a>) -> &'a [u8] {
        match self.label.get(self.key_length + 1..) {
            _ if !self.share_threshold => entry.value,
            Some(pattern) => pattern.as_bytes(),
            None => self.label.as_bytes(),
        }
    }
}

/// Sibling nodes, in the order of their files.
#[derive(Debug, Default)]
pub(super) struct Level {
    nodes: Vec<Node>,
    by_label: HashMap<Box<[u8]>, usize>,
    wildcards: Wildcards,
}

impl Level {
    pub fn has(&self, label: &str) -> bool {
        self.by_label.contains_key(label.as_bytes())
    }

    pub fn push(&mut self, node: Node) {
        self.by_label.insert(node.label.as_bytes().into(), self.nodes.len());
        self.wildcards.insert(&node.label, self.nodes.len());
        self.nodes.push(node);
    }

    /// The node of each entry in turn, as far as there is one. It never backtracks.
    pub fn walk<'t>(&'t self, entries: &[Attribute]) -> SmallVec<[&'t Node; 4]> {
        let mut level = Some(self);
        let step = |entry| {
            let node = level?.find(entry)?;
            level = node.children.as_deref();
            Some(node)
        };
        entries.iter().map_while(step).collect()
    }

    /// Entries are compared as `key_value`, so `user` = `id` reads like the key `user_id`. Nodes of the
    /// entry's own key therefore go first: no value can steer a call off them and onto another key's.
    fn find(&self, entry: &Attribute) -> Option<&Node> {
        let mut label = SmallVec::<[u8; 256]>::from_slice(entry.key);
        label.push(b'_');
        label.extend_from_slice(entry.value);
        let first = |accept: &dyn Fn(usize) -> bool| {
            let exact = |label: &[u8]| self.by_label.get(label).copied().filter(|&node| accept(node));
            exact(&label).or_else(|| self.wildcards.first_match(&label, accept)).or_else(|| exact(entry.key))
        };
        let found = first(&|_| true)?;
        let is_own = |node: usize| self.nodes[node].is_for(entry.key);
        Some(&self.nodes[if is_own(found) { found } else { first(&is_own).unwrap_or(found) }])
    }

    /// Every rule at or below this level, parents first.
    pub fn collect_rules<'t>(&'t self, rules: &mut Vec<&'t Rule>) {
        for node in &self.nodes {
            rules.extend(node.rule.as_deref());
            node.children.iter().for_each(|children| children.collect_rules(rules));
        }
    }
}
