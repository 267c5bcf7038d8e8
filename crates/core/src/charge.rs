//! What a call asks of one limit.

use crate::{Amount, CounterId, CounterKey, Limit, Span};

/// The most charges that one call may make. It bounds the work of one decision and of one script call.
pub const MAX_CHARGES: usize = 1024;

/// Charges with the same number are taken together or not at all. Within a call, no number is used by
/// both an alternative and a shadow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group(pub u16);

/// What it means for the call if this charge does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// The call is denied.
    #[default]
    Required,
    /// The call is denied if no other group of alternatives fits either.
    Alternative(Group),
    /// Nothing: the group is counted as if it were enforced, and only reported.
    Shadow(Group),
}

impl Role {
    pub fn group(self) -> Option<Group> {
        match self {
            Self::Required => None,
            Self::Alternative(group) | Self::Shadow(group) => Some(group),
        }
    }
}

/// What a charge does to its counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    /// Counted only if the call is allowed.
    #[default]
    Take,
    /// Already spent: counted even if the call is denied, and even past the limit.
    Incurred,
    /// Lowers the counter, as far as zero. Always fits, and applies even if the call is denied.
    Refund,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scope {
    /// One count for all replicas, if there is a store.
    #[default]
    Shared,
    /// This process's memory alone.
    Local,
}

/// Who decides a shared charge when the store does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnStoreFailure {
    /// Each replica enforces the whole limit, from the last usage it knew.
    #[default]
    Local,
    /// Each replica gets an equal share of what was left.
    Split,
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    pub key: CounterKey,
    pub limit: Limit,
    /// Zero takes nothing, and fits if anything is left.
    pub amount: Amount,
    pub role: Role,
    pub effect: Effect,
    pub scope: Scope,
    pub on_store_failure: OnStoreFailure,
    /// It is counted in the store even while the activation gate keeps the rest of its call here.
    pub ignores_gate: bool,
    /// A bucket also grants what will have come back this far in the future. Windows ignore it.
    pub reach: Span,
}

impl Charge {
    /// A required, shared charge that is counted only if the call is allowed.
    pub fn new(counter: CounterId, limit: Limit, amount: Amount) -> Self {
        Self {
            key: counter.key(&limit),
            limit,
            amount,
            role: Role::default(),
            effect: Effect::default(),
            scope: Scope::default(),
            on_store_failure: OnStoreFailure::default(),
            ignores_gate: false,
            reach: Span::ZERO,
        }
    }

    /// The room that this charge needs when `earlier` ones of its call are tried together with it:
    /// a call may name one counter twice.
    pub fn need<'a>(&self, earlier: impl IntoIterator<Item = &'a Self>) -> Amount {
        if self.effect == Effect::Refund {
            return Amount::ZERO;
        }
        let ahead =
            earlier.into_iter().filter(|other| other.key == self.key && other.effect != Effect::Refund);
        ahead.map(|other| other.amount).sum::<Amount>() + self.amount.max(Amount::ONE)
    }
}
