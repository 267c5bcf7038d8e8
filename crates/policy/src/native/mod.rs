//! A domain of native policies.
//!
//! Policies form trees: a root overrides nothing, and its children override it. Every root that matches
//! a call hands it down to its strongest child that matches, and so on; the last policy applies. Each
//! set of siblings has an index, so a call meets only the few that it may match.

mod compile;
mod condition;
mod cost;
mod descriptor;
mod edit;
mod explain;
mod family;
mod index;
mod keys;
mod lint;
mod mistakes;
mod names;
mod naming;
mod path;
mod pattern;
mod policies;
mod policy;
mod tally;
mod view;
mod walk;

use std::sync::Arc;

pub(crate) use self::compile::{Fault, MAX_CHAIN};
use self::family::Family;
use self::names::Names;
pub(crate) use self::path::PathStyle;
pub use self::pattern::{parse_address, parse_network};
use self::policies::Policies;
use self::tally::Tally;
use crate::{Call, CallError, Plan, PolicyDef};

/// Cheap to clone, and to change one policy of.
#[derive(Clone, Debug)]
pub struct NativeDomain {
    policies: Policies,
    roots: Family,
    names: Names,
    tally: Tally,
    path_style: PathStyle,
}

impl NativeDomain {
    pub(crate) fn policy_count(&self) -> usize {
        self.policies.len()
    }

    /// Each policy's `policy_index` and name, by index.
    pub(crate) fn policies(&self) -> impl Iterator<Item = (usize, &str)> {
        self.policies.by_id().map(|policy| (policy.id, policy.name.as_str()))
    }

    pub(crate) fn definitions(&self) -> impl Iterator<Item = &Arc<PolicyDef>> {
        self.policies.by_id().map(|policy| &policy.definition)
    }

    pub(crate) fn definition(&self, name: &str) -> Option<&PolicyDef> {
        self.policies.named(name).map(|policy| &*policy.definition)
    }

    pub(crate) fn uses_split(&self) -> bool {
        self.tally.splits > 0
    }

    pub(crate) fn plan(&self, call: &Call) -> Result<Plan<'_>, CallError> {
        walk::plan(self, call, &mut ())
    }
}
