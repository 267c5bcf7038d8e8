//! The guard of a hold, which settles it at the latest when it is dropped.

use std::collections::HashMap;
use std::time::Duration;
use std::{fmt, mem};

use quotaline_proto::v1::SettleRequest;

use crate::{Client, Decision, Error};

/// The pauses between tries to settle in the background: about 11 s in all, which outlasts a restart.
const RETRY_PAUSES: [Duration; 5] = [
    Duration::from_millis(100),
    Duration::from_millis(400),
    Duration::from_millis(1500),
    Duration::from_secs(3),
    Duration::from_secs(6),
];

/// The answer to [`Client::hold`].
#[derive(Debug)]
#[must_use = "dropping it ends the hold"]
pub enum Admission {
    /// Keep the guard for as long as the call runs.
    Allowed(Hold),
    /// Nothing was charged, so there is nothing to settle.
    Denied(Decision),
}

impl Admission {
    pub(crate) fn new(mut decision: Decision, client: Client) -> Self {
        if !decision.is_allowed() {
            return Self::Denied(decision);
        }
        let ticket = Some(mem::take(&mut decision.reply.ticket)).filter(|ticket| !ticket.is_empty());
        Self::Allowed(Hold { client, decision, ticket, settlement: Settlement::default() })
    }
}

/// What a held call came to. The estimate of a cost that is left out stands.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Settlement {
    cost: Option<u64>,
    costs: HashMap<String, u64>,
    reset: bool,
}

impl Settlement {
    /// Keeps all estimates.
    pub fn new() -> Self {
        Self::default()
    }

    /// The true plain cost.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    /// The true cost for the policies whose `cost_key` is `name`.
    pub fn named_cost(mut self, name: impl Into<String>, cost: u64) -> Self {
        self.costs.insert(name.into(), cost);
        self
    }

    /// Clears the call's counters in the policies that are `resettable`.
    pub fn reset(self) -> Self {
        Self { reset: true, ..self }
    }

    pub(crate) fn into_request(self, ticket: String) -> SettleRequest {
        SettleRequest { ticket, cost: self.cost, costs: self.costs, reset: self.reset }
    }
}

/// What settling did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settled {
    /// It ended the hold.
    Now,
    /// Nothing, since an earlier call had ended the hold.
    Before,
    /// Nothing, since the call was let through in an outage and has no ticket.
    NothingHeld,
}

/// An allowed call's estimates and its places in flight.
///
/// Dropping it, on any thread, settles it in the background: the places are freed and the estimates stand.
#[must_use = "dropping it ends the hold"]
pub struct Hold {
    client: Client,
    decision: Decision,
    ticket: Option<String>,
    settlement: Settlement,
}

impl Hold {
    /// The answer that allowed the call.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    /// Ends the hold. After an outage, or if the future is dropped once polled, it goes on trying in
    /// the background.
    pub async fn settle(mut self, settlement: Settlement) -> Result<Settled, Error> {
        let Some(ticket) = &self.ticket else { return Ok(Settled::NothingHeld) };
        self.settlement = settlement.clone();
        let result = self.client.settle(ticket, settlement).await;
        if !result.as_ref().is_err_and(Error::is_outage) {
            self.ticket = None;
        }
        result
    }

    /// Leaves the settling to whoever gets the ticket. A call let through in an outage has none.
    pub fn into_ticket(mut self) -> Option<String> {
        self.ticket.take()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket.take() {
            // The client's own runtime, as this thread may have none. One that has ended drops the task.
            let settlement = mem::take(&mut self.settlement);
            self.client.runtime().spawn(settle_patiently(self.client.clone(), ticket, settlement));
        }
    }
}

/// Leaves out the ticket, since whoever has it can settle it.
impl fmt::Debug for Hold {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Hold").field("decision", &self.decision).finish_non_exhaustive()
    }
}

async fn settle_patiently(client: Client, ticket: String, settlement: Settlement) {
    let mut pauses = RETRY_PAUSES.into_iter();
    while let Err(error) = client.settle(&ticket, settlement.clone()).await {
        match pauses.next().filter(|_| error.is_outage()) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return tracing::warn!("a hold was not settled: {error}"),
        }
    }
}
