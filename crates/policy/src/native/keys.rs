//! Finds, without trying them all, the patterns that a value may match.

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use foldhash::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use super::pattern::parse_address;
use super::view::Subject;

/// Something about a value that one look-up can tell.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Equals(Box<[u8]>),
    /// In lower case, and found in any case.
    Contains(Box<[u8]>),
    Within(IpNet),
    Anything,
}

impl Key {
    /// Longer text would tell little more, and make the automaton larger.
    const MAX_CONTAINS_BYTES: usize = 128;

    pub fn contains(text: &[u8]) -> Self {
        Self::Contains(
            text[text.len().saturating_sub(Self::MAX_CONTAINS_BYTES)..].to_ascii_lowercase().into(),
        )
    }
}

/// A look-up takes time in proportion to the value's length and to what it finds.
#[derive(Debug)]
pub(super) struct KeyMap<T> {
    equals: HashMap<Box<[u8]>, T>,
    searcher: Option<AhoCorasick>,
    /// By the searcher's pattern number.
    contains: Vec<T>,
    within: HashMap<IpNet, T>,
    prefix_lengths: Vec<u8>,
    anything: Vec<T>,
}

impl<T> KeyMap<T> {
    /// No key may come twice.
    pub fn new<'k>(entries: impl IntoIterator<Item = (&'k Key, T)>) -> Self {
        let (mut equals, mut within) = (HashMap::default(), HashMap::default());
        let (mut texts, mut contains, mut anything) = (Vec::new(), Vec::new(), Vec::new());
        for (key, item) in entries {
            match key {
                Key::Equals(text) => drop(equals.insert(text.clone(), item)),
                Key::Within(network) => drop(within.insert(*network, item)),
                Key::Anything => anything.push(item),
                Key::Contains(text) => {
                    texts.push(text);
                    contains.push(item);
                }
            }
        }
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA));
        let searcher = if texts.is_empty() { None } else { builder.build(texts).ok() };
        if searcher.is_none() {
            // Gigabytes of text overflow the automaton. Offering every item is slow, but right.
            anything.append(&mut contains);
        }
        let mut prefix_lengths: Vec<_> = within.keys().map(IpNet::prefix_len).collect();
        prefix_lengths.sort_unstable();
        prefix_lengths.dedup();
        Self { equals, searcher, contains, within, prefix_lengths, anything }
    }

    /// Calls `found` once for each key that holds of `subject`.
    pub fn find(&self, subject: Subject, mut found: impl FnMut(&T)) {
        self.anything.iter().chain(self.equals.get(subject.bytes)).for_each(&mut found);
        if let Some(searcher) = &self.searcher {
            let mut hits: SmallVec<[_; 16]> =
                searcher.find_overlapping_iter(subject.longest()).map(|hit| hit.pattern()).collect();
            hits.sort_unstable();
            hits.dedup();
            hits.iter().for_each(|hit| found(&self.contains[hit.as_usize()]));
        }
        if !self.within.is_empty()
            && let Some(address) = parse_address(subject.bytes)
        {
            let networks = self.prefix_lengths.iter().filter_map(|length| IpNet::new(address, *length).ok());
            networks.filter_map(|network| self.within.get(&network.trunc())).for_each(found);
        }
    }
}
