//! Charge an estimate now, and settle the true cost later on any replica.
//!
//! The ticket carries the receipts. All that the store keeps is a marker: an ordinary counter, named by
//! a hash of the whole ticket, that expires with it. A made-up or altered ticket names no marker, so
//! replicas need no secret, and the one atomic claim that lowers the marker decides who settles.

use quotaline_core::{
    Adjustment, Amount, Basis, Charge, Effect, Limit, Namespace, OnStoreFailure, Scope, Span,
};

use crate::admit::Attempt;
use crate::call::{Taken, adjust};
use crate::ticket::Item;
use crate::{CallOptions, Claimant, Engine, Ticket};

/// A marker's usage until it is settled. Each try lowers it by one, and it must not reach zero.
const UNSETTLED: Amount = Amount::new(1 << 30);

#[derive(Clone, Copy, Debug)]
pub struct Hold<'a> {
    /// How long the ticket can be settled. It is good for at least as long as its in-flight limits.
    pub ttl: Span,
    /// One for each charge.
    pub claimants: &'a [Claimant],
    /// Comes back unchanged with the ticket.
    pub domain: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settled {
    Now,
    /// An earlier call settled it, and this one changed nothing.
    Before,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettleError {
    #[error("the ticket has expired, or was not issued by this service")]
    Unknown,
    #[error("Valkey is not answering; settle the ticket again later")]
    StoreDown,
}

/// Spent until it is settled, which keeps it in a full table, and nearly empty afterwards.
fn marker(ticket: &Ticket, amount: Amount, effect: Effect) -> Charge {
    let counter = Namespace::new([&b"holds"[..]]).counter([&ticket.to_bytes()[..]]);
    let capacity = if effect == Effect::Incurred { UNSETTLED } else { Limit::MAX_CAPACITY };
    let charge = Charge::new(counter, Limit::sliding_window(capacity, ticket.ttl), amount);
    Charge { effect, scope: ticket.scope, on_store_failure: OnStoreFailure::Local, ..charge }
}

impl Engine {
    /// A hold that lasts as long as the settings say.
    pub fn hold<'a>(&self, domain: &'a [u8], claimants: &'a [Claimant]) -> Hold<'a> {
        Hold { ttl: self.shared.settings.ticket_ttl.into(), claimants, domain }
    }

    pub(crate) async fn issue_ticket(
        &self,
        charges: &[Charge],
        attempt: &Attempt,
        hold: Hold<'_>,
        options: CallOptions,
    ) -> Ticket {
        let held = charges.iter().zip(&attempt.takes).zip(hold.claimants);
        // A shadow that would have denied has taken nothing, and has nothing to settle.
        let held =
            held.filter(|((charge, taken), _)| charge.amount.is_zero() || !matches!(taken, Taken::Nothing));
        let items: Vec<Item> =
            held.map(|((charge, taken), claimant)| Item::new(charge, *taken, claimant)).collect();
        let in_flight = charges.iter().map(|charge| &charge.limit).filter(|limit| limit.is_in_flight());
        // What was taken without the store can be settled without it, but only here.
        let is_local = !charges.is_empty() && charges.iter().all(|it| it.scope == Scope::Local);
        let shared = attempt.verdict.basis == Basis::Exact && !is_local;
        let ticket = Ticket {
            nonce: rand::random(),
            ttl: in_flight.map(Limit::period).fold(hold.ttl, Span::max),
            scope: if shared { Scope::Shared } else { Scope::Local },
            domain: hold.domain.into(),
            items,
        };
        self.decide(&[marker(&ticket, UNSETTLED, Effect::Incurred)], CallOptions { gated: false, ..options })
            .await;
        ticket
    }

    /// Ends a hold, once. `true_cost` gives what a charge came to, or `None` to keep its estimate.
    /// In-flight limits are released, and with `reset` the resettable counters are cleared.
    pub async fn settle(
        &self,
        ticket: &Ticket,
        true_cost: impl Fn(&Claimant) -> Option<Amount>,
        reset: bool,
        options: CallOptions,
    ) -> Result<Settled, SettleError> {
        let look_then_lower =
            [marker(ticket, Amount::ZERO, Effect::Take), marker(ticket, Amount::ONE, Effect::Refund)];
        let verdict = self.decide(&look_then_lower, CallOptions { gated: false, ..options }).await;
        match verdict.standings[0].used {
            _ if verdict.basis != Basis::Exact => return Err(SettleError::StoreDown),
            Amount::ZERO => return Err(SettleError::Unknown),
            UNSETTLED => {}
            _ => return Ok(Settled::Before),
        }
        let mut changes = Vec::with_capacity(ticket.items.len());
        for Item { charge, taken, claimant } in &ticket.items {
            let estimate = charge.amount;
            let cost = if charge.limit.is_in_flight() {
                Amount::ZERO
            } else {
                true_cost(claimant).unwrap_or(estimate)
            };
            let (effect, amount) = if reset && claimant.resettable && !charge.limit.is_in_flight() {
                (Effect::Refund, Amount::MAX)
            } else if cost >= estimate {
                (Effect::Incurred, cost - estimate)
            } else {
                self.refund(charge, *taken, estimate - cost);
                // Queued behind the refund, so that the store has it before the caller hears back.
                (Effect::Refund, Amount::ZERO)
            };
            if !amount.is_zero() || cost < estimate {
                changes.push(Charge { effect, amount, ..charge.clone() });
            }
        }
        self.decide(&changes, options).await;
        Ok(Settled::Now)
    }

    fn refund(&self, charge: &Charge, taken: Taken, amount: Amount) {
        adjust(&self.shared, charge, taken, Adjustment::Less(amount));
        // If the fallback's take has been written back already it stays counted, which errs low.
        let now = self.shared.moment(charge, self.shared.clock.now()).counter;
        if let Taken::Fallback(Some(receipt)) = taken
            && (charge.limit.is_bucket() || receipt.dated > now)
            && let Some(debt) =
                self.shared.table.lock(&charge.key).slots.get_mut(&charge.key).and_then(|it| it.debt_mut())
        {
            debt.counter.apply(&Charge { effect: Effect::Refund, amount, ..charge.clone() }, now);
        }
    }
}
