//! The names of keys in Valkey: `PREFIX:VERSION:{TAG}:COUNTER`. This is a stored format.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use quotaline_core::{CounterKey, Partition};

const FORMAT_VERSION: u32 = 1;

/// Each partition's hash tag, and the cluster slot that it hashes to. They lie in the middle of each
/// sixteenth of the slots, so shards with equal ranges get equal shares.
const TAGS: [(&str, u16); Partition::COUNT] = [
    ("18", 511),
    ("5x", 1535),
    ("dj", 2562),
    ("3r", 3603),
    ("d2", 4607),
    ("pv", 5640),
    ("uh", 6658),
    ("iy", 7692),
    ("ly", 8697),
    ("h9", 9721),
    ("uv", 10749),
    ("q6", 11773),
    ("9s", 12793),
    ("5f", 13824),
    ("dt", 14845),
    ("ha", 15876),
];

pub(super) fn cluster_slot(partition: Partition) -> u16 {
    TAGS[partition.index()].1
}

pub(super) struct KeyNames {
    /// For each partition, all that comes before the counter.
    stems: [String; Partition::COUNT],
}

impl KeyNames {
    pub fn new(prefix: &str) -> Self {
        Self { stems: TAGS.map(|(tag, _)| format!("{prefix}:{FORMAT_VERSION}:{{{tag}}}:")) }
    }

    /// The key that routes a script call, even one with no counters.
    pub fn scratch(&self, partition: Partition) -> String {
        format!("{}clock", self.stems[partition.index()])
    }

    /// Overwrites `name`, so that one buffer serves a whole batch.
    pub fn counter(&self, key: &CounterKey, name: &mut String) {
        name.clone_from(&self.stems[key.partition().index()]);
        URL_SAFE_NO_PAD.encode_string(key.0, name);
    }
}
