//! Calls that wait or hold, and the settlements and reports that follow them.
//!
//! All of these go to the store whatever the activation gate says: a turn or a ticket that only one
//! replica knew would be of no use.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use quotaline_core::{Amount, Charge, Priority, Report, Span, Verdict};
use quotaline_engine::{
    Admission, CallOptions, Claimant, Decision, Engine, Pace, SettleError, Settled, Terms, Ticket,
};
use quotaline_policy::{Call, CallError, NamedCost, Origin, Plan};
use tokio::time::Instant;

use super::snapshot::verdict_without_charges;
use super::{Begun, Question, Refusal, Snapshot};
use crate::throttle::Throttle;
use crate::transport::grpc::Timing;

static UNHELD_WARNING: Throttle = Throttle::new();

/// What a call asks for beyond its costs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wishes {
    pub priority: Priority,
    pub max_wait: Span,
    pub hold: bool,
}

/// A planned call that borrows nothing, so that a long wait keeps no old rules in memory.
pub struct Applicant {
    engine: Engine,
    current: Weak<ArcSwap<Snapshot>>,
    charges: Vec<Charge>,
    max_wait: Span,
    /// The domain, and a claimant for each charge.
    hold: Option<(Box<[u8]>, Vec<Claimant>)>,
    deadline: Option<Instant>,
    /// By a `deny` policy.
    is_denied: bool,
}

impl Applicant {
    pub async fn admit(&self) -> Admission {
        if self.is_denied {
            return Admission { verdict: verdict_without_charges(false), waited: Span::ZERO, ticket: None };
        }
        let hold = self.hold.as_ref().map(|(domain, claimants)| self.engine.hold(domain, claimants));
        let options = CallOptions { deadline: self.deadline, gated: false };
        self.engine.admit(&self.charges, Terms { max_wait: self.max_wait, hold }, options).await
    }

    /// The rules that are in force by now. `None` once the server is gone.
    pub fn latest_snapshot(&self) -> Option<Arc<Snapshot>> {
        self.current.upgrade().map(|current| current.load_full())
    }
}

impl Snapshot {
    /// Plans a call that may wait or hold. Nothing is charged until it is admitted.
    pub fn enrol(&self, question: &Question, wishes: Wishes) -> Result<Applicant, Refusal> {
        let (domain, mut plan) = self.plan(question, wishes.priority)?;
        domain.pass_gate(question);
        if wishes.hold {
            let places = plan.charges.iter_mut().filter(|charge| charge.limit.is_in_flight());
            places.for_each(|charge| charge.amount = Amount::ONE);
        } else {
            self.note_unheld(&plan);
        }
        let claimant = |Origin { label, .. }: &Origin| Claimant {
            cost_key: label.cost_key[..].into(),
            resettable: label.resettable,
        };
        Ok(Applicant {
            engine: self.engine.clone(),
            current: self.current.clone(),
            max_wait: wishes.max_wait,
            hold: wishes.hold.then(|| (question.domain.into(), plan.origins.iter().map(claimant).collect())),
            deadline: question.timing.deadline,
            is_denied: plan.is_denied(),
            charges: plan.charges.to_vec(),
        })
    }

    /// Puts these rules' names to a verdict. If they are not the ones that enrolled the call, the verdict
    /// stands, and lists those of its limits that they still have.
    pub fn conclude(
        &self,
        question: &Question,
        applicant: &Applicant,
        verdict: &Verdict,
    ) -> Result<Begun<'_>, Refusal> {
        let (domain, mut plan) = self.plan(question, Priority::High)?;
        let (charges, origins) = (std::mem::take(&mut plan.charges), std::mem::take(&mut plan.origins));
        let mut concluded = Verdict { standings: Default::default(), ..*verdict };
        for (charge, standing) in applicant.charges.iter().zip(&verdict.standings) {
            if let Some(position) = charges.iter().position(|it| it.key == charge.key) {
                plan.charges.push(charge.clone());
                plan.origins.push(origins[position]);
                concluded.standings.push(*standing);
            }
        }
        if !applicant.charges.is_empty() || plan.is_denied() != applicant.is_denied {
            plan.action = None;
        }
        let decision = Decision::Ready(concluded);
        let witness = self.witness(question, &domain.rules, &plan, &decision);
        Ok(Begun { door: question.door, domain, plan, decision, witness })
    }

    /// Such a call cannot say when it ends, so it keeps its place for the whole time to live.
    #[inline]
    pub(super) fn note_unheld(&self, plan: &Plan) {
        let takes_a_place = |charge: &Charge| charge.limit.is_in_flight() && !charge.amount.is_zero();
        if let Some(position) = plan.charges.iter().position(takes_a_place) {
            self.metrics().pacing.unheld.inc();
            if UNHELD_WARNING.allows(Instant::now()) {
                tracing::warn!(
                    policy = ?String::from_utf8_lossy(&plan.origins[position].label.policy),
                    "a call without `hold` keeps its place among the calls in flight until the ttl is up"
                );
            }
        }
    }

    /// Refuses a named cost that neither the ticket nor a policy of its domain knows.
    pub fn check_costs(&self, ticket: &Ticket, costs: &[NamedCost]) -> Result<(), CallError> {
        let is_held = |cost: &NamedCost| {
            !cost.name.is_empty() && ticket.claimants().any(|it| *it.cost_key == *cost.name)
        };
        let others: Vec<_> = costs.iter().filter(|cost| !is_held(cost)).copied().collect();
        match self.rules().domain(ticket.domain()).filter(|_| !others.is_empty()) {
            Some(domain) => domain
                .plan(&Call::Attributes { attributes: &[], cost: Amount::ZERO, costs: &others })
                .map(drop),
            None => Ok(()),
        }
    }

    pub async fn settle(
        &self,
        ticket: &Ticket,
        cost: Option<Amount>,
        costs: &[NamedCost<'_>],
        reset: bool,
        timing: Timing,
    ) -> Result<Settled, SettleError> {
        let true_cost = |claimant: &Claimant| match &*claimant.cost_key {
            [] => cost,
            name => costs.iter().rfind(|it| it.name == name).map(|it| it.amount),
        };
        self.engine
            .settle(ticket, true_cost, reset, CallOptions { deadline: timing.deadline, gated: false })
            .await
    }

    /// Gives the call's adaptive limits their feedback, and reads all its limits. They are taken whole,
    /// so that a pause holds for every priority.
    pub fn report<'r>(
        &'r self,
        question: &Question,
        report: Report,
    ) -> Result<impl Future<Output = Begun<'r>> + Send + use<'r>, Refusal> {
        let (domain, plan) = self.plan(question, Priority::High)?;
        let (door, options) =
            (question.door, CallOptions { deadline: question.timing.deadline, gated: false });
        Ok(async move {
            let feedback = |index: usize| {
                let feedback = report.feedback(&plan.charges[index].limit);
                self.metrics().pacing.count_feedback(feedback.signal);
                feedback
            };
            let verdict = self.engine.report(&plan.charges, feedback, options).await;
            Begun { door, domain, plan, decision: Decision::Ready(verdict), witness: None }
        })
    }

    /// Of a charge that has just been read.
    pub fn pace(&self, charge: &Charge) -> Pace {
        self.engine.pace(charge)
    }
}
