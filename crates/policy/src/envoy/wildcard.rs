//! Finds the first of many `*` patterns that matches a text, without trying them one by one.
//!
//! Patterns that agree up to a star share that star. `/a/*.png`, `/a/*.jpg` and `/a/*/raw/*` have one
//! beginning, `/a/`, whose star has two endings and one middle, `/raw/`, which leads to a further star.
//! Each set of literals is a trie, so the work depends on the text and on the patterns that nearly match.

use smallvec::SmallVec;

/// Byte strings, each with a number.
#[derive(Debug, Default)]
struct Trie {
    /// The root comes first, once there is a string.
    nodes: Vec<TrieNode>,
}

#[derive(Debug, Default)]
struct TrieNode {
    /// Sorted by byte.
    next: SmallVec<[(u8, u32); 2]>,
    number: Option<u32>,
}

impl Trie {
    /// The number of this string, which becomes `fresh` if it had none.
    fn insert(&mut self, bytes: impl Iterator<Item = u8>, fresh: usize) -> usize {
        if self.nodes.is_empty() {
            self.nodes = vec![TrieNode::default()];
        }
        let mut at = 0;
        for byte in bytes {
            let unused = self.nodes.len();
            let next = &mut self.nodes[at].next;
            at = match next.binary_search_by_key(&byte, |edge| edge.0) {
                Ok(edge) => next[edge].1 as usize,
                Err(edge) => {
                    next.insert(edge, (byte, unused as u32));
                    self.nodes.push(TrieNode::default());
                    unused
                }
            };
        }
        *self.nodes[at].number.get_or_insert(fresh as u32) as usize
    }

    /// The number and length of each string that `bytes` starts with.
    fn starts(&self, mut bytes: impl Iterator<Item = u8>) -> impl Iterator<Item = (usize, usize)> {
        let path = std::iter::successors(self.nodes.first(), move |node| {
            let edge = node.next.binary_search_by_key(&bytes.next()?, |edge| edge.0).ok()?;
            Some(&self.nodes[node.next[edge].1 as usize])
        });
        path.enumerate().filter_map(|(length, node)| Some((node.number? as usize, length)))
    }
}

#[derive(Debug, Default)]
struct Star {
    /// The first pattern that passes through here.
    first: usize,
    /// Literals that lead to another star.
    middles: Trie,
    /// Literals that end a pattern, backwards.
    endings: Trie,
}

#[derive(Debug, Default)]
pub(super) struct Wildcards {
    beginnings: Trie,
    stars: Vec<Star>,
}

impl Wildcards {
    /// Adds a pattern, unless it has no `*`. Its number must be above those of earlier ones.
    pub fn insert(&mut self, pattern: &str, number: usize) {
        let mut literals = pattern.split('*');
        let (Some(beginning), Some(ending)) = (literals.next(), literals.next_back()) else { return };
        let mut star = self.beginnings.insert(beginning.bytes(), self.stars.len());
        self.open(star, number);
        for middle in literals.filter(|literal| !literal.is_empty()) {
            let fresh = self.stars.len();
            star = self.stars[star].middles.insert(middle.bytes(), fresh);
            self.open(star, number);
        }
        self.stars[star].endings.insert(ending.bytes().rev(), number);
    }

    fn open(&mut self, star: usize, first: usize) {
        if star == self.stars.len() {
            self.stars.push(Star { first, ..Star::default() });
        }
    }

    /// The lowest number among the patterns that match and that `accept` takes.
    pub fn first_match(&self, text: &[u8], accept: impl Fn(usize) -> bool) -> Option<usize> {
        let mut best: Option<usize> = None;
        // Stars to follow, each with where in the text it starts.
        let mut reached: SmallVec<[(usize, usize); 8]> =
            self.beginnings.starts(text.iter().copied()).collect();
        while let Some((star, from)) = reached.pop() {
            let star = &self.stars[star];
            if best.is_some_and(|best| best < star.first) {
                continue;
            }
            let ended = star.endings.starts(text[from..].iter().rev().copied());
            best = ended.map(|(number, _)| number).filter(|&number| accept(number)).chain(best).min();
            if !star.middles.nodes.is_empty() {
                reached.extend(earliest_middles(&star.middles, text, from));
            }
        }
        best
    }
}

/// Only a literal's earliest place counts: the star after it can cover whatever a later place would.
fn earliest_middles(middles: &Trie, text: &[u8], from: usize) -> SmallVec<[(usize, usize); 8]> {
    let found_at = |start: usize| {
        middles.starts(text[start..].iter().copied()).map(move |(star, length)| (star, start + length))
    };
    let mut found: SmallVec<_> = (from..text.len()).flat_map(found_at).collect();
    found.sort_unstable();
    found.dedup_by_key(|(star, _)| *star);
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn matches(pattern: &[u8], text: &[u8]) -> bool {
        match pattern.split_first() {
            None => text.is_empty(),
            Some((b'*', rest)) => (0..=text.len()).any(|skip| matches(rest, &text[skip..])),
            Some((byte, rest)) => text.first() == Some(byte) && matches(rest, &text[1..]),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::with_cases(1000) })]

        #[test]
        fn the_index_agrees_with_trying_each_pattern_in_turn(
            patterns in prop::collection::vec("[ab*]{0,3}\\*[ab*]{0,4}", 0..10),
            text in "[ab*]{0,10}",
        ) {
            let mut index = Wildcards::default();
            patterns.iter().enumerate().for_each(|(number, pattern)| index.insert(pattern, number));
            let want = patterns.iter().position(|pattern| matches(pattern.as_bytes(), text.as_bytes()));
            prop_assert_eq!(index.first_match(text.as_bytes(), |_| true), want);
        }
    }
}
