use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::work::Keys;

/// Picks the key of each decision. Every picker gives the same sequence, so a round can be replayed.
pub struct KeyPicker {
    keys: Keys,
    random: SmallRng,
    picked: u64,
}

impl KeyPicker {
    pub fn new(keys: Keys) -> Self {
        Self { keys, random: SmallRng::seed_from_u64(0), picked: 0 }
    }

    pub fn pick(&mut self) -> u64 {
        self.picked += 1;
        match self.keys {
            Keys::Uniform(count) => self.random.random_range(0..count),
            // A density of 1/x on [1, count + 1) has the distribution ln x / ln (count + 1); this inverts it.
            Keys::Zipf(count) => ((count + 1) as f64).powf(self.random.random()) as u64 - 1,
            Keys::New => self.picked,
        }
    }

    pub fn picked(&self) -> u64 {
        self.picked
    }
}
