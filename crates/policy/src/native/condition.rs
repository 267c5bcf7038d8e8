//! One entry of `match`: an attribute and its patterns.

use std::cmp::Reverse;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::index::Need;
use super::keys::{Key, KeyMap};
use super::names::AttributeId;
use super::pattern::Pattern;
use super::view::{Subject, View};
use crate::DescriptorSet;

/// A list longer than this, such as a ban list, gets an index of its own.
const SHORT_LIST: usize = 8;

#[derive(Debug)]
pub(super) struct Condition {
    pub attribute: AttributeId,
    /// The most specific first.
    pub patterns: Vec<Pattern>,
    index: Option<Box<KeyMap<Vec<usize>>>>,
}

impl Condition {
    pub fn new(attribute: AttributeId, mut patterns: Vec<Pattern>) -> Self {
        patterns.sort_by(|a, b| (Reverse(a.specificity), a.text()).cmp(&(Reverse(b.specificity), b.text())));
        let index = (patterns.len() > SHORT_LIST).then(|| Box::new(index_of(&patterns)));
        Self { attribute, patterns, index }
    }

    /// The most specific pattern that matches a value, and the descriptors of all values that match.
    pub fn test(&self, view: &View) -> Option<(&Pattern, DescriptorSet)> {
        let (mut best, mut from, mut absent) = (None::<usize>, DescriptorSet::default(), true);
        for value in view.values(self.attribute) {
            absent = false;
            if let Some(position) = self.find(value.subject, |pattern| pattern.matches(value.subject)) {
                best = Some(best.map_or(position, |best| best.min(position)));
                from.extend(value.from);
            }
        }
        let pattern = if absent { self.for_absent() } else { best.map(|position| &self.patterns[position]) };
        Some((pattern?, from))
    }

    /// The first pattern that passes `check`, among at least those that match `subject`.
    pub fn find(&self, subject: Subject, check: impl Fn(&Pattern) -> bool) -> Option<usize> {
        let Some(index) = &self.index else { return self.patterns.iter().position(check) };
        let mut candidates = SmallVec::<[usize; 16]>::new();
        index.find(subject, |positions| candidates.extend_from_slice(positions));
        candidates.sort_unstable();
        candidates.into_iter().find(|position| check(&self.patterns[*position]))
    }

    fn for_absent(&self) -> Option<&Pattern> {
        // `present` sorts last, and has two forms.
        self.patterns.iter().rev().take(2).find(|pattern| pattern.matches_absent())
    }

    pub fn needs(&self) -> Vec<Need> {
        if self.for_absent().is_some() {
            return Vec::new();
        }
        let lists = match &self.patterns[..] {
            [only] => only.needs(),
            several => vec![rarest_needs(several).concat()],
        };
        let distinct = |keys: Vec<Key>| foldhash::HashSet::from_iter(keys).into_iter().collect();
        lists.into_iter().map(|keys| Need { attribute: self.attribute, keys: distinct(keys) }).collect()
    }
}

/// For each pattern, the need that it shares with the fewest of the others.
fn rarest_needs(patterns: &[Pattern]) -> Vec<Vec<Key>> {
    let needs: Vec<_> = patterns.iter().map(Pattern::needs).collect();
    let mut counts = HashMap::<&Key, usize>::default();
    needs.iter().flatten().flatten().for_each(|key| *counts.entry(key).or_default() += 1);
    let crowd = |keys: &&Vec<Key>| keys.iter().map(|key| counts[key]).max();
    needs.iter().map(|lists| lists.iter().min_by_key(crowd).cloned().unwrap_or_default()).collect()
}

fn index_of(patterns: &[Pattern]) -> KeyMap<Vec<usize>> {
    let needs = rarest_needs(patterns);
    let mut filed = HashMap::<&Key, Vec<usize>>::default();
    for (position, keys) in needs.iter().enumerate() {
        keys.iter().for_each(|key| filed.entry(key).or_default().push(position));
    }
    KeyMap::new(filed)
}
