//! A domain of native policies.
//!
//! Policies form trees: a root overrides nothing, and its children override it. Every root that matches
//! a call hands it down to its strongest child that matches, and so on; the last policy applies. Each
//! set of siblings has an [`Index`], so a call meets only the few that it may match.

mod compile;
mod condition;
mod cost;
mod explain;
mod index;
mod keys;
mod lint;
mod names;
mod path;
mod pattern;
mod policy;
mod view;
mod walk;

use quotaline_core::OnStoreFailure;

use self::index::Index;
use self::names::Names;
use self::path::PathStyle;
use self::policy::Policy;
use crate::{Call, CallError, Plan};

#[derive(Debug)]
pub struct NativeDomain {
    /// In order of name, so that nothing depends on the order of files.
    policies: Vec<Policy>,
    roots: Index,
    names: Names,
    /// Sorted.
    cost_keys: Vec<String>,
    path_style: PathStyle,
    has_shadow: bool,
}

impl NativeDomain {
    pub(crate) fn policy_names(&self) -> Vec<&str> {
        self.policies.iter().map(|policy| policy.name.as_str()).collect()
    }

    pub(crate) fn uses_split(&self) -> bool {
        self.policies.iter().any(|policy| policy.counting.on_store_failure == OnStoreFailure::Split)
    }

    pub(crate) fn plan(&self, call: &Call) -> Result<Plan<'_>, CallError> {
        walk::plan(self, call, &mut ())
    }
}
