//! The promises under faults. `docs/guarantees.md` has a row for each fault that is made here.

mod access;
mod bounds;
mod clocks;
mod cluster;
mod failover;
mod fallback;
mod gate;
mod leases;
mod listener_tls;
mod outages;
mod replies;
pub mod rig;
mod shutdown;
