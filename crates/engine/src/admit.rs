//! Calls that ask for more than a plain decision: a wait, a hold, or both.

use std::sync::Arc;

use quotaline_core::{Charge, Role, Span, Verdict};
use smallvec::SmallVec;

use crate::call::{Call, Purpose, Taken};
use crate::engine::Shared;
use crate::wait::wait;
use crate::{CallOptions, Engine, Hold, Ticket};

/// What a call asks for beyond a plain decision.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms<'a> {
    pub max_wait: Span,
    pub hold: Option<Hold<'a>>,
}

#[derive(Clone, Debug)]
pub struct Admission {
    pub verdict: Verdict,
    pub waited: Span,
    /// For an allowed call that asked for a hold.
    pub ticket: Option<Ticket>,
}

/// A verdict with what each charge took.
pub(crate) struct Attempt {
    pub verdict: Verdict,
    pub takes: SmallVec<[Taken; 2]>,
}

impl Engine {
    /// Like [`Self::decide`], with a wait, a hold or both. Dropping the future gives up the wait.
    ///
    /// A call whose turn lies beyond `max_wait` or its deadline is denied as soon as that is known, and
    /// takes nothing. Its `retry_after` is the time to that turn.
    pub async fn admit(&self, charges: &[Charge], terms: Terms<'_>, options: CallOptions) -> Admission {
        let (attempt, waited) = if terms.max_wait == Span::ZERO {
            (attempt(&self.shared, charges, options, false).await, Span::ZERO)
        } else {
            Box::pin(wait(self, charges, terms.max_wait, options)).await
        };
        let ticket = match terms.hold.filter(|_| attempt.verdict.allowed) {
            Some(hold) => Some(Box::pin(self.issue_ticket(charges, &attempt, hold, options)).await),
            None => None,
        };
        Admission { verdict: attempt.verdict, waited, ticket }
    }

    /// Denies every call that waits, or would, so that it retries on another replica.
    pub fn stop_waiting(&self) {
        _ = self.shared.waiting.closed.set(());
    }
}

/// Boxed, so that its state and its result are no part of the memory of a call that is asleep.
pub(crate) fn attempt<'a>(
    shared: &'a Arc<Shared>,
    charges: &'a [Charge],
    options: CallOptions,
    denied: bool,
) -> impl Future<Output = Box<Attempt>> + 'a {
    Box::pin(async move {
        let mut call = Call::new(charges, Purpose::Decide, options);
        if denied {
            call.ruling.refuse(Role::Required);
        }
        let verdict = call.run(shared, charges).await;
        Box::new(Attempt { verdict, takes: call.parts.iter().map(|part| part.taken).collect() })
    })
}
