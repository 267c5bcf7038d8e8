//! Shares of a limit that lower priorities cannot touch.
//!
//! All priorities charge one counter, and a lower one finds it full sooner. With a limit of 100 that
//! reserves 20% for high and 30% for normal, low stops at 50 in use, normal at 80 and high at 100.

use crate::Amount;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Low,
    #[default]
    Normal,
    High,
}

impl Priority {
    pub const COUNT: usize = 3;
}

/// Each share is kept from every priority below its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reserve {
    pub high_percent: u8,
    pub normal_percent: u8,
}

impl Reserve {
    /// How much of `capacity` a call cannot use. It is rounded up, so that a share is never short.
    pub fn withheld(self, capacity: Amount, priority: Priority) -> Amount {
        let percent = match priority {
            Priority::Low => self.high_percent.saturating_add(self.normal_percent),
            Priority::Normal => self.high_percent,
            Priority::High => 0,
        };
        // Outside `Amount`, whose products saturate.
        Amount::new((capacity.get() * u64::from(percent)).div_ceil(100))
    }
}
