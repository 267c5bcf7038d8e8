//! Counter table, leases, batching and Valkey store of the Quotaline rate limiter.
//!
//! [`Engine::decide`] turns a call's charges into a verdict in one of three ways:
//!
//! 1. From memory: a local counter, a lease, or a shared counter just seen to be too full.
//! 2. From the [`Store`]: the charges become one claim, which travels in its lane's next [`Batch`].
//! 3. From the fallback, when the store does not answer in time.

mod admit;
mod batch;
mod breaker;
mod call;
mod census;
mod clock;
mod codec;
mod courier;
mod debt;
mod engine;
mod hold;
mod lane;
mod lease;
mod memory;
mod memory_store;
mod pace;
mod pending;
mod remote;
mod saved;
mod settings;
mod slot;
mod stats;
mod store;
mod table;
mod ticket;
mod valkey;
mod wait;
mod waiting_room;

pub use admit::{Admission, Terms};
pub use batch::{Batch, Op, Outcome, Ruled};
pub use clock::{Clock, SystemClock};
pub use engine::{CallOptions, Engine};
pub use hold::{Hold, SettleError, Settled};
pub use memory_store::MemoryStore;
pub use pace::{Pace, Queues};
pub use pending::{Decision, Pending};
pub use saved::SavedCounter;
pub use settings::Settings;
pub use stats::{Stats, StoreStats};
pub use store::{Snapshot, Store, StoreError};
pub use ticket::{Claimant, Ticket};
pub use valkey::{Credentials, SettingsError, Topology, ValkeySettings, ValkeyStore, ValkeyTls};
