//! All or nothing: which of a call's charges are taken, given those that did not fit.

use smallvec::SmallVec;

use crate::{Charge, Effect, Group, Role};

/// Starts as an approval, and is narrowed by each charge that does not fit.
#[derive(Clone, Debug, Default)]
pub struct Ruling {
    denied: bool,
    failed: SmallVec<[Group; 8]>,
}

impl Ruling {
    /// Notes that a charge with this role does not fit.
    pub fn refuse(&mut self, role: Role) {
        match role.group() {
            None => self.denied = true,
            Some(group) if !self.failed.contains(&group) => self.failed.push(group),
            Some(_) => {}
        }
    }

    /// Denies the call if it has alternatives and all have failed. It needs every charge of the call,
    /// so the store, which may see only some, never does this.
    pub fn weigh_alternatives(&mut self, charges: &[Charge]) {
        if self.failed.is_empty() {
            return;
        }
        let mut groups = charges.iter().filter_map(|charge| match charge.role {
            Role::Alternative(group) => Some(group),
            _ => None,
        });
        let failed = |group| self.failed.contains(&group);
        self.denied |= groups.next().is_some_and(failed) && groups.all(failed);
    }

    pub fn allows(&self) -> bool {
        !self.denied
    }

    /// Whether `charge` is to be applied to its counter.
    pub fn applies(&self, charge: &Charge) -> bool {
        let group_fits = || charge.role.group().is_none_or(|group| !self.failed.contains(&group));
        charge.effect != Effect::Take || (self.allows() && group_fits())
    }
}
