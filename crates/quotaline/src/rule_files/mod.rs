//! Reads rule files and folders, and notices when they change. What they mean is not known here.

mod scan;
mod settle;
mod watch;

pub use scan::{RuleFile, Scan, Unreadable};
pub use watch::Watcher;
