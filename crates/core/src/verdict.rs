//! The answer to a call.

use smallvec::SmallVec;

use crate::{Amount, Charge, Limit, Role, Span};

/// How one limit stands after a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    /// Can pass the limit, where incurred costs were recorded or the limit was lowered.
    pub used: Amount,
    pub remaining: Amount,
    /// How long until more is left than now or, if the charge did not fit, until it does.
    pub reset_after: Span,
    /// Whether the charge did not fit, even if its role let the call pass.
    pub exceeded: bool,
    /// For an exceeded limit, the wait that clears it. `None` if the charge can never fit.
    pub retry_after: Option<Span>,
    /// False if another limit denied the call before the store was asked about this one. The figures
    /// are then the last that this replica knew.
    pub current: bool,
}

impl Standing {
    /// Leaves out an amount that the counter holds but that no call has used.
    pub fn without(self, unused: Amount, limit: &Limit) -> Self {
        let used = self.used - unused;
        Self { used, remaining: limit.capacity() - used, ..self }
    }
}

pub type Standings = SmallVec<[Standing; 4]>;

/// What a verdict rests on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Basis {
    /// The counters themselves: every promise holds.
    #[default]
    Exact,
    /// The store did not answer in time, or the counter table had no room.
    Degraded,
    /// The activation gate kept the call from the store.
    Gated,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub allowed: bool,
    /// For a denied call, the wait that clears every limit known to deny it. `None` if no wait can.
    pub retry_after: Option<Span>,
    /// One for each charge, in order.
    pub standings: Standings,
    pub basis: Basis,
}

impl Verdict {
    pub fn new(allowed: bool, charges: &[Charge], standings: Standings, basis: Basis) -> Self {
        let retry_after = if allowed { None } else { wait_to_pass(charges, &standings) };
        Self { allowed, retry_after, standings, basis }
    }
}

/// Every required charge must come to fit, and so must the quickest group of alternatives.
fn wait_to_pass(charges: &[Charge], standings: &[Standing]) -> Option<Span> {
    let wait_for = |role: Role| {
        let mut exceeded =
            charges.iter().zip(standings).filter(|(charge, it)| charge.role == role && it.exceeded);
        exceeded.try_fold(Span::ZERO, |longest, (_, it)| Some(longest.max(it.retry_after?)))
    };
    let mut alternatives = charges
        .iter()
        .map(|charge| charge.role)
        .filter(|role| matches!(role, Role::Alternative(_)))
        .peekable();
    let quickest = match alternatives.peek() {
        None => Span::ZERO,
        Some(_) => alternatives.filter_map(wait_for).min()?,
    };
    Some(wait_for(Role::Required)?.max(quickest))
}
