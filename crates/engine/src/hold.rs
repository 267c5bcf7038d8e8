//! Charge an estimate now, and settle the true cost later on any replica.
//!
//! The ticket carries the receipts. All that the store keeps is a marker: an ordinary counter, named by
//! a hash of the whole ticket, that expires with it. A made-up or altered ticket names no marker, so
//! replicas need no secret.
//!
//! A marker holds 1 until it is settled. Whoever settles adds a large, random, even stamp, and there is
//! room for only one. So the marker shows who won, and a stamp whose reply was lost can be sent again.

use quotaline_core::{Adjustment, Amount, Basis, Charge, Effect, Limit, Namespace, Scope, Span};
use smallvec::smallvec;
use tokio::time::{sleep, timeout, timeout_at};

use crate::admit::Attempt;
use crate::call::{Taken, adjust};
use crate::pending::answer_by;
use crate::ticket::Item;
use crate::{CallOptions, Claimant, Engine, Op, Ticket};

const LEAST_STAMP: u64 = 1 << 41;
const ROOM_FOR_ONE_STAMP: Amount = Amount::new(2 * LEAST_STAMP);
const RESEND_AFTER: Span = Span::from_millis(250);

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

/// Like a place in flight, it is saved across a restart.
fn marker(ticket: &Ticket, capacity: Amount, amount: Amount) -> Charge {
    let counter = Namespace::new([&b"holds"[..]]).counter([&ticket.to_bytes()[..]]);
    Charge {
        scope: ticket.scope,
        ignores_gate: true,
        ..Charge::new(counter, Limit::in_flight(capacity, ticket.ttl), amount)
    }
}

/// What a marker that holds `used` says of its ticket. `None` if the ticket is still open.
fn closed_by(used: Amount) -> Option<Result<Settled, SettleError>> {
    match used.get() {
        1 => None,
        // Without its first unit the marker has expired, or never was.
        used if used % 2 == 0 => Some(Err(SettleError::Unknown)),
        _ => Some(Ok(Settled::Before)),
    }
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
        // Spent from the start, which keeps it in a full table.
        self.decide(&[marker(&ticket, Amount::ONE, Amount::ONE)], options).await;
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
        let stamp = Amount::new(LEAST_STAMP + 2 * rand::random_range(0..LEAST_STAMP / 4));
        let marker = marker(ticket, ROOM_FOR_ONE_STAMP, stamp);
        // Looking first changes nothing, so a made-up ticket leaves no trace, and nor does an outage.
        let seen = self.read(std::slice::from_ref(&marker), options).await;
        if seen.basis != Basis::Exact {
            return Err(SettleError::StoreDown);
        }
        if let Some(outcome) = closed_by(seen.standings[0].used) {
            return outcome;
        }
        let cost_of = |Item { charge, claimant, .. }: &Item| match charge.limit.is_in_flight() {
            true => Amount::ZERO,
            false => true_cost(claimant).unwrap_or(charge.amount),
        };
        let costs: Vec<_> = ticket.items.iter().map(|item| (item.clone(), cost_of(item))).collect();
        // Once the stamp is on its way the job must be finished, whether or not the caller stays for it.
        let engine = self.clone();
        let job = tokio::spawn(timeout(ticket.ttl.into(), async move {
            let used = engine.stamp(&marker).await;
            if used != stamp + Amount::ONE {
                return closed_by(used).unwrap_or(Err(SettleError::StoreDown));
            }
            engine.charge_true_costs(costs, reset, CallOptions { deadline: None, ..options }).await;
            Ok(Settled::Now)
        }));
        match timeout_at(answer_by(self.shared.settings.timeout * 2, options.deadline), job).await {
            Ok(Ok(Ok(outcome))) => outcome,
            _ => Err(SettleError::StoreDown),
        }
    }

    /// Sends the stamp until the store answers, and says what the marker then holds. No fallback can
    /// stand in for that answer.
    async fn stamp(&self, marker: &Charge) -> Amount {
        let Some(lane) = self.shared.lane_for(marker) else {
            return self.decide(std::slice::from_ref(marker), CallOptions::default()).await.standings[0].used;
        };
        loop {
            if let Some((_, reply)) =
                lane.ask(Op::Claim { charges: smallvec![marker.clone()], denied: false })
                && let Ok(Ok(Ok(rulings))) = timeout(self.shared.settings.timeout, reply).await
            {
                return rulings[0].standing.used;
            }
            sleep(RESEND_AFTER.into()).await;
        }
    }

    async fn charge_true_costs(&self, costs: Vec<(Item, Amount)>, reset: bool, options: CallOptions) {
        let mut changes = Vec::with_capacity(costs.len());
        for (Item { charge, taken, claimant }, cost) in costs {
            let estimate = charge.amount;
            let (effect, amount) = if reset && claimant.resettable && !charge.limit.is_in_flight() {
                (Effect::Refund, Amount::MAX)
            } else if cost >= estimate {
                (Effect::Incurred, cost - estimate)
            } else {
                self.refund(&charge, taken, estimate - cost);
                // Queued behind the refund, so that the store has it before the caller hears back.
                (Effect::Refund, Amount::ZERO)
            };
            if !amount.is_zero() || cost < estimate {
                changes.push(Charge { effect, amount, ..charge });
            }
        }
        self.decide(&changes, options).await;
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
