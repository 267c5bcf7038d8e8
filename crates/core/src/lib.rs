//! Limits, counters and verdicts of the Quotaline rate limiter, as pure arithmetic.
//!
//! Every rule format ends in a list of [`Charge`]s. Each is tried against a [`Counter`], a [`Ruling`]
//! says which of them are taken, and the caller gets a [`Verdict`]. Nothing here reads a clock.

mod bucket;
mod calendar;
mod charge;
mod counter;
mod key;
mod ledger;
mod limit;
mod priority;
mod quantity;
mod report;
mod ruling;
mod tuning;
mod verdict;

pub use bucket::Bucket;
pub use calendar::{Calendar, CalendarUnit};
pub use charge::{Charge, Effect, Group, MAX_CHARGES, OnStoreFailure, Role, Scope};
pub use counter::{Adjustment, Counter, Generation, Receipt, Usage};
pub use key::{CounterId, CounterKey, Namespace, Partition};
pub use ledger::{Entry, Ledger};
pub use limit::{Algorithm, Limit};
pub use priority::{Priority, Reserve};
pub use quantity::{Amount, Span, Time};
pub use report::Report;
pub use ruling::Ruling;
pub use tuning::{Feedback, Signal, Tuning};
pub use verdict::{Basis, Standing, Standings, Verdict};
