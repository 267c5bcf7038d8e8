//! One set of rules, with everything that a call needs looked up in advance.

use std::future::ready;
use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::Either;
use quotaline_core::{Basis, Priority, Standings, Verdict};
use quotaline_engine::{CallOptions, Decision, Engine};
use quotaline_policy::{Call, CallError, Domain, LayeredRules, Plan, Rules};

use super::Outcome;
use super::gate::RecentCalls;
use super::witness::Witness;
use crate::metrics::{DomainMetrics, Metrics};
use crate::transport::grpc::Timing;

/// The method that a call came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Check,
    Batch,
    Envoy,
    Auth,
    /// From here on, the doors decide no call.
    Quota,
    Settle,
    Report,
}

#[derive(Clone, Copy, Debug)]
pub struct Question<'a, 't> {
    pub door: Door,
    pub domain: &'a [u8],
    pub call: Call<'a, 't>,
    pub timing: Timing,
}

/// Why a question has no answer.
#[derive(Debug)]
pub enum Refusal {
    UnknownDomain,
    Invalid(CallError),
}

pub struct Snapshot {
    rules: LayeredRules,
    domains: HashMap<Box<[u8]>, LiveDomain>,
    pub(super) engine: Engine,
    metrics: Arc<Metrics>,
    /// Where its successors are found.
    pub(super) current: Weak<ArcSwap<Snapshot>>,
}

pub(super) struct LiveDomain {
    pub rules: Arc<Domain>,
    metrics: DomainMetrics,
    recent_calls: Arc<RecentCalls>,
}

impl LiveDomain {
    /// Counts a call, and says whether the activation gate keeps it from the store.
    pub fn pass_gate(&self, &Question { door, timing, .. }: &Question) -> bool {
        self.rules.settings().activation_gate.is_some_and(|threshold| {
            self.recent_calls.fetch_add((door != Door::Quota).into(), timing.arrived) < threshold
        })
    }
}

pub(super) fn verdict_without_charges(allowed: bool) -> Verdict {
    Verdict { allowed, retry_after: None, standings: Standings::new(), basis: Basis::Exact }
}

impl Snapshot {
    pub(super) fn empty(engine: Engine, metrics: Arc<Metrics>, current: Weak<ArcSwap<Self>>) -> Self {
        Self { rules: LayeredRules::default(), domains: HashMap::default(), engine, metrics, current }
    }

    pub(super) fn with_rules(&self, rules: LayeredRules) -> Self {
        let domains = self.metrics.resolve(rules.in_force()).into_iter().map(|(rules, metrics)| {
            let name = Box::<[u8]>::from(rules.name().as_bytes());
            let recent_calls = self.domains.get(&name).map(|old| Arc::clone(&old.recent_calls));
            (name, LiveDomain { rules, metrics, recent_calls: recent_calls.unwrap_or_default() })
        });
        self.engine.count_replicas(rules.in_force().uses_split());
        Self {
            domains: domains.collect(),
            rules,
            engine: self.engine.clone(),
            metrics: Arc::clone(&self.metrics),
            current: self.current.clone(),
        }
    }

    pub fn rules(&self) -> &Rules {
        self.rules.in_force()
    }

    /// Where a change is checked, and a run-time policy that is set aside has its problem.
    pub fn layers(&self) -> &LayeredRules {
        &self.rules
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Takes what it can from memory and queues the rest before it returns, so calls are charged in the
    /// order of this method, however they are awaited.
    pub fn decide(&self, question: &Question) -> Result<Begun<'_>, Refusal> {
        self.decide_for(question, Priority::Normal)
    }

    /// The call's charges, with each limit as this priority sees it.
    #[inline(always)]
    pub(super) fn plan(
        &self,
        question: &Question,
        priority: Priority,
    ) -> Result<(&LiveDomain, Plan<'_>), Refusal> {
        let Some(domain) = self.domains.get(question.domain) else {
            self.metrics.count_unknown_domain(question.door);
            return Err(Refusal::UnknownDomain);
        };
        let mut plan = domain.rules.plan(&question.call).map_err(|error| {
            self.metrics.count_invalid(question.door);
            Refusal::Invalid(error)
        })?;
        plan.charges.iter_mut().for_each(|charge| charge.limit.narrow_to(priority));
        Ok((domain, plan))
    }

    pub fn decide_for(&self, question: &Question, priority: Priority) -> Result<Begun<'_>, Refusal> {
        let &Question { door, timing, .. } = question;
        let (domain, plan) = self.plan(question, priority)?;
        let options = CallOptions { deadline: timing.deadline, gated: domain.pass_gate(question) };
        let decision = match door {
            _ if plan.charges.is_empty() => Decision::Ready(verdict_without_charges(!plan.is_denied())),
            Door::Quota => self.engine.read(&plan.charges, options),
            _ => {
                self.note_unheld(&plan);
                self.engine.decide(&plan.charges, options)
            }
        };
        let witness = self.witness(question, &domain.rules, &plan, &decision);
        Ok(Begun { door, domain, plan, decision, witness })
    }
}

/// A call that is decided, or waits for the store.
pub struct Begun<'r> {
    pub(super) door: Door,
    pub(super) domain: &'r LiveDomain,
    pub(super) plan: Plan<'r>,
    pub(super) decision: Decision,
    pub(super) witness: Option<Witness<'r>>,
}

impl<'r> Begun<'r> {
    /// What `reply` makes of the outcome. Only a call that waits for the store is moved to the heap.
    pub fn reply<T: Send + 'r>(
        self,
        reply: impl FnOnce(&Outcome<'r>) -> T + Send + 'r,
    ) -> impl Future<Output = T> + Send + Unpin + 'r {
        let Self { door, domain, plan, decision, witness } = self;
        let finish = move |verdict| {
            let outcome = Outcome { domain: &domain.rules, plan, verdict };
            domain.metrics.count(door, &outcome);
            witness.into_iter().for_each(|witness| witness.note(&outcome));
            reply(&outcome)
        };
        match decision {
            Decision::Ready(verdict) => Either::Left(ready(finish(verdict))),
            Decision::Pending(pending) => Either::Right(Box::pin(pending.into_future().map(finish))),
        }
    }
}
