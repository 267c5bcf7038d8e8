//! Tells [`Traffic`] of each decision, where anything watches it.

use quotaline_engine::Decision;
use quotaline_policy::{Domain, Plan};

use super::{Door, Outcome, Question, Snapshot};
use crate::traffic::{KeptCall, Traffic};

/// For a call whose verdict is still to come.
pub(super) struct Witness<'r> {
    traffic: &'r Traffic,
    call: Box<KeptCall>,
}

impl Snapshot {
    /// Notes a decision that is ready, while the call's text is at hand.
    #[inline]
    pub(super) fn witness(
        &self,
        Question { door, call, .. }: &Question,
        domain: &Domain,
        plan: &Plan,
        decision: &Decision,
    ) -> Option<Witness<'_>> {
        let traffic = self.metrics().traffic.get().filter(|_| *door != Door::Quota)?;
        let Decision::Ready(verdict) = decision else {
            return Some(Witness { traffic, call: KeptCall::of(call) });
        };
        traffic.note(domain, call, plan, verdict);
        None
    }
}

impl Witness<'_> {
    pub fn note(self, Outcome { domain, plan, verdict }: &Outcome) {
        self.call.replay(|call| self.traffic.note(domain, call, plan, verdict));
    }
}
