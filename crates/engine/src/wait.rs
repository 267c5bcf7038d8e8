//! Calls that would rather wait than be denied.
//!
//! A call waits for the limit that would keep it longest. If that is a bucket it reserves a turn, in the
//! store, so turns are in order and evenly spaced across replicas. A window has no turns: there the
//! call joins this replica's line, and tries again when it is at the front. Either way its other limits
//! are taken only at its release, so that all of them hold at that moment.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::FutureExt;
use quotaline_core::{Amount, Basis, Charge, Effect, Role, Span, Standing, Verdict};
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout};

use crate::admit::{Attempt, attempt};
use crate::call::{Taken, give_back};
use crate::engine::Shared;
use crate::pending::answer_by;
use crate::waiting_room::Seat;
use crate::{CallOptions, Engine};

/// How often the front of a line looks whether a hold has been settled.
const IN_FLIGHT_POLL: Span = Span::from_millis(10);
/// How often it looks whether a refund or a reset has opened a window early.
const WINDOW_POLL: Span = Span::SECOND;
/// The wait that a call is given when no limit names one: at shutdown, or at the back of a line.
const SOON: Span = Span::SECOND;

/// The outcome, and how long the call waited for it.
pub(crate) async fn wait(
    engine: &Engine,
    charges: &[Charge],
    max_wait: Span,
    options: CallOptions,
) -> (Box<Attempt>, Span) {
    // A cost that counts even when denied must not count once for each try.
    let tentative = |charge: &Charge| match charge.effect {
        Effect::Incurred => Charge { effect: Effect::Take, ..charge.clone() },
        _ => charge.clone(),
    };
    let tentative: Cow<[Charge]> = match charges.iter().any(|charge| charge.effect == Effect::Incurred) {
        true => charges.iter().map(tentative).collect(),
        false => charges.into(),
    };
    let (started, until) = (Instant::now(), answer_by(max_wait.into(), options.deadline));
    let mut waiter =
        Waiter { engine, charges: &tentative, options, until, seat: None, front: None, slept: false };
    let outcome = waiter.run().await;
    let waited = if waiter.slept { started.elapsed().into() } else { Span::ZERO };
    drop(waiter);
    let refusal = match outcome {
        Ok(admitted) => return (admitted, waited),
        Err(refusal) => refusal,
    };
    let mut denied = attempt(&engine.shared, charges, options, true).await;
    let verdict = &mut denied.verdict;
    verdict.retry_after = refusal.wait;
    if refusal.basis != Basis::Exact {
        verdict.basis = refusal.basis;
    }
    let standing = &mut verdict.standings[refusal.charge];
    let reset_after = refusal.wait.unwrap_or(standing.reset_after);
    *standing = Standing { exceeded: true, retry_after: refusal.wait, reset_after, ..*standing };
    (denied, waited)
}

/// The limit that keeps a call longest, and for how long. `None` is for ever.
#[derive(Clone, Copy, Debug)]
struct Obstacle {
    charge: usize,
    wait: Option<Span>,
    basis: Basis,
}

impl Obstacle {
    fn of(denial: &Verdict) -> Self {
        let is_the_cause =
            |standing: &Standing| standing.exceeded && standing.retry_after == denial.retry_after;
        let charge = denial.standings.iter().position(is_the_cause).unwrap_or(0);
        Self { charge, wait: denial.retry_after, basis: denial.basis }
    }

    /// A call that never got as far as a try knows no wait, and must not be told to retry at once.
    fn with_some_wait(self) -> Self {
        Self { wait: self.wait.map(|wait| if wait == Span::ZERO { SOON } else { wait }), ..self }
    }
}

/// The waiting room has closed for the shutdown.
struct Closed;

struct Waiter<'a> {
    engine: &'a Engine,
    charges: &'a [Charge],
    options: CallOptions,
    until: Instant,
    seat: Option<Seat<'a>>,
    /// The charge in whose line this call is at the front.
    front: Option<(usize, OwnedMutexGuard<()>)>,
    slept: bool,
}

fn has_turns(charge: &Charge) -> bool {
    charge.limit.has_turns()
        && charge.role == Role::Required
        && charge.effect == Effect::Take
        && !charge.amount.is_zero()
}

impl<'a> Waiter<'a> {
    fn shared(&self) -> &'a Arc<Shared> {
        &self.engine.shared
    }

    async fn run(&mut self) -> Result<Box<Attempt>, Obstacle> {
        let untried = |charge| Obstacle { charge, wait: Some(Span::ZERO), basis: Basis::Exact };
        let mut known = match self.charges {
            // One claim both tries and reserves, so no later call can come between the two.
            [only] if has_turns(only) => Some(untried(0)),
            _ => self.shared().waiting.first_with_a_line(self.charges).map(untried),
        };
        loop {
            let obstacle = match known.take() {
                Some(obstacle) => obstacle,
                None => match attempt(self.shared(), self.charges, self.options, false).await {
                    admitted if admitted.verdict.allowed => return Ok(admitted),
                    denied => Obstacle::of(&denied.verdict),
                },
            };
            if self.seat.is_none() {
                self.sit_down(obstacle)?;
            }
            if !has_turns(&self.charges[obstacle.charge]) {
                self.stand_in_line(obstacle).await?;
            } else if let Some(admitted) = self.take_turn(obstacle).await? {
                return Ok(admitted);
            }
        }
    }

    fn time_left(&self) -> Span {
        self.until.saturating_duration_since(Instant::now()).into()
    }

    /// Turns the call away if those ahead of it will use up a window. With no seat it has no time to wait.
    fn sit_down(&mut self, obstacle: Obstacle) -> Result<(), Obstacle> {
        self.seat = Seat::take(self.shared(), self.charges);
        let Some(seat) = &self.seat else {
            self.until = Instant::now();
            return Ok(());
        };
        for (index, (charge, &ahead)) in self.charges.iter().zip(&seat.ahead).enumerate() {
            let limit = &charge.limit;
            if charge.role == Role::Required
                && !limit.has_turns()
                && !limit.is_in_flight()
                && !ahead.is_zero()
            {
                let wait = self.shared().wait_for_queue(charge, ahead + charge.amount.max(Amount::ONE));
                if wait.is_none_or(|wait| wait > self.time_left()) {
                    let wait = wait.zip(obstacle.wait).map(|(queue, other)| queue.max(other));
                    return Err(Obstacle { charge: index, wait, ..obstacle });
                }
                seat.expect(index, wait.unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Reserves a turn, sleeps until it comes, and takes the other charges. `None` if the turn was lost.
    async fn take_turn(&mut self, obstacle: Obstacle) -> Result<Option<Box<Attempt>>, Obstacle> {
        let (shared, index) = (self.shared(), obstacle.charge);
        if obstacle.wait.is_none_or(|wait| wait > self.time_left()) {
            return Err(obstacle);
        }
        let (standing, basis, taken, reach) = self.reserve(index).await?;
        self.front = None;
        // Rounding can put a turn that the store found within reach a microsecond past it.
        let turn = taken.receipt().map_or(Span::ZERO, |receipt| receipt.turn.min(reach));
        let paced = &self.charges[index];
        if turn > Span::ZERO {
            if let Some(seat) = &mut self.seat {
                seat.hold_turn(index, taken);
                seat.expect(index, turn);
            }
            // The turn is timed from the store's reply, and a slow one has used up some of the time left.
            if turn > self.time_left() {
                return Err(Obstacle { charge: index, wait: Some(turn), basis });
            }
            self.sleep(turn).await.map_err(|Closed| Obstacle { charge: index, wait: Some(SOON), basis })?;
            self.seat.iter_mut().for_each(Seat::use_turn);
            if paced.limit.is_adaptive() && self.engine.is_paused(paced, self.options).await {
                return Ok(None);
            }
        }

        let mut others = self.charges.to_vec();
        others.remove(index);
        let mut admitted = attempt(shared, &others, self.options, false).await;
        if !admitted.verdict.allowed {
            give_back(shared, paced, taken);
            return Ok(None);
        }
        let used = standing.used.min(paced.limit.capacity());
        admitted
            .verdict
            .standings
            .insert(index, Standing { used, reset_after: standing.reset_after - turn, ..standing });
        admitted.takes.insert(index, taken);
        if basis != Basis::Exact {
            admitted.verdict.basis = basis;
        }
        Ok(Some(admitted))
    }

    /// Takes the charge, reaching as far ahead as there is time to wait, and says how far that was.
    async fn reserve(&self, index: usize) -> Result<(Standing, Basis, Taken, Span), Obstacle> {
        let reach = self.time_left();
        let paced = [Charge { reach, ..self.charges[index].clone() }];
        let Attempt { verdict, takes } = *attempt(self.shared(), &paced, self.options, false).await;
        if !verdict.allowed {
            return Err(Obstacle { charge: index, ..Obstacle::of(&verdict) });
        }
        Ok((verdict.standings[0], verdict.basis, takes[0], reach))
    }

    /// Ends when it is time for another try: on reaching the front, and there when the window may be open.
    async fn stand_in_line(&mut self, obstacle: Obstacle) -> Result<(), Obstacle> {
        // A hold may be settled at any moment, long before its time to live is up.
        let in_flight = self.charges[obstacle.charge].limit.is_in_flight();
        let soonest = obstacle.wait.map(|wait| if in_flight { wait.min(IN_FLIGHT_POLL) } else { wait });
        let (Some(soonest), Some(seat)) = (soonest.filter(|wait| *wait <= self.time_left()), &self.seat)
        else {
            return Err(obstacle.with_some_wait());
        };
        seat.expect(obstacle.charge, soonest);
        let sent_away = |Closed| Obstacle { wait: Some(SOON), ..obstacle };
        if self.front.as_ref().is_some_and(|(charge, _)| *charge == obstacle.charge) {
            return self.sleep(soonest.clamp(Span::from_millis(1), WINDOW_POLL)).await.map_err(sent_away);
        }
        // Leaving one line before joining the next keeps two calls from blocking each other.
        self.front = None;
        let line = seat.front_of_line(obstacle.charge);
        let front = match line.clone().try_lock_owned() {
            Ok(front) => front,
            Err(_) => tokio::select! {
                biased;
                front = Box::pin(line.lock_owned()) => front,
                slept = Box::pin(self.sleep(self.time_left())) => {
                    return Err(slept.map_or_else(sent_away, |()| obstacle.with_some_wait()));
                }
            },
        };
        self.front = Some((obstacle.charge, front));
        Ok(())
    }

    /// Not an `async fn`, whose future would be twice the size: every waiting call holds one.
    fn sleep(&mut self, span: Span) -> impl Future<Output = Result<(), Closed>> + use<'a> {
        self.slept = true;
        timeout(span.into(), self.shared().waiting.closed.wait())
            .map(|closed| closed.map_or(Ok(()), |_| Err(Closed)))
    }
}
