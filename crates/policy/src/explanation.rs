//! Which policies and counters a call gets, and why each other policy does not apply.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::Action;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Explanation {
    pub domain: String,
    /// The path as policies see it. One that servers read in different ways has two.
    pub paths: Vec<String>,
    /// A policy stands once for each counter that it charges.
    pub applied: Vec<Applied>,
    pub skipped: Vec<Skipped>,
    pub missing_attributes: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Applied {
    pub policy: String,
    /// `file:line`.
    pub location: String,
    pub shadow: bool,
    /// The policies whose place it takes, the nearest first.
    pub replaces: Vec<String>,
    pub action: Option<Action>,
    pub limits: Vec<String>,
    pub counter: Option<CounterName>,
    pub cost: u64,
    pub cost_key: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CounterName {
    /// The policy that owns it.
    pub policy: String,
    pub values: BTreeMap<String, String>,
    pub local: bool,
    pub resettable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Skipped {
    pub policy: String,
    pub location: String,
    pub reason: String,
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.paths.iter().try_for_each(|path| writeln!(f, "The path reads as {path:?}."))?;
        if self.applied.is_empty() {
            writeln!(f, "No policy of {} applies, so the call is allowed.", self.domain)?;
        } else {
            writeln!(f, "Applies:")?;
            self.applied.iter().try_for_each(|applied| applied.fmt(f))?;
        }
        if !self.missing_attributes.is_empty() {
            writeln!(f, "Missing, and counted as empty: {}", self.missing_attributes.join(", "))?;
        }
        if !self.skipped.is_empty() {
            writeln!(f, "Does not apply:")?;
        }
        self.skipped.iter().try_for_each(|it| writeln!(f, "  {} ({}): {}", it.policy, it.location, it.reason))
    }
}

impl fmt::Display for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mode = if self.shadow { ", in shadow mode" } else { "" };
        writeln!(f, "  {} ({}){mode}", self.policy, self.location)?;
        if !self.replaces.is_empty() {
            writeln!(f, "    replaces  {}", self.replaces.join(", "))?;
        }
        match self.action {
            Some(Action::Deny) => writeln!(f, "    action    deny")?,
            Some(Action::Exempt) => writeln!(f, "    action    exempt")?,
            None if self.limits.is_empty() => writeln!(f, "    limit     none")?,
            None => self.limits.iter().try_for_each(|limit| writeln!(f, "    limit     {limit}"))?,
        }
        let Some(counter) = &self.counter else { return Ok(()) };
        writeln!(f, "    counter   {counter}")?;
        let unit = self.cost_key.as_ref().map(|key| format!(" {key}")).unwrap_or_default();
        writeln!(f, "    cost      {}{unit}", self.cost)
    }
}

impl fmt::Display for CounterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.policy)?;
        self.values.iter().try_for_each(|(name, value)| write!(f, " {name}={value:?}"))?;
        f.write_str(if self.resettable { ", resettable" } else { "" })?;
        f.write_str(if self.local { ", in each process" } else { "" })
    }
}
