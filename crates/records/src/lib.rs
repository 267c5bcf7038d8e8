//! Run-time policies, the audit trail, violations and alerts of the Quotaline rate limiter, in SQL.
//!
//! One set of queries serves SQLite and PostgreSQL. Policies are kept as text and never read here, and the
//! time is always an argument.
//!
//! Every audited [`Change`] takes the next number of one sequence, and holds that sequence until it
//! commits. So changes become visible in the order of their numbers, and a replica that asks for the
//! [`News`] since its [`Cursor`] cannot skip a slow one.

mod alerts;
mod audit;
mod change;
mod database;
mod error;
mod news;
mod policy;
mod row;
mod violations;

pub use alerts::{Alert, AlertRule};
pub use audit::{Action, AuditEntry, AuditFilter, Author, DONE, PENDING};
pub use change::{Change, Draft};
pub use database::{Kind, Records};
pub use error::Error;
pub use news::{Cursor, News};
pub use policy::StoredPolicy;
pub use violations::{Denials, Violation, ViolationFilter, ViolationKey};
