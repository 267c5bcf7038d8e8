//! One set of rules, with everything that a call needs looked up in advance.

use std::future::ready;
use std::sync::Arc;

use foldhash::HashMap;
use futures_util::FutureExt;
use futures_util::future::Either;
use quotaline_core::{Basis, Standings, Verdict};
use quotaline_engine::{CallOptions, Decision, Engine};
use quotaline_policy::{Call, CallError, Domain, Plan, Rules};

use super::Outcome;
use super::gate::RecentCalls;
use crate::metrics::{DomainMetrics, Metrics};
use crate::transport::grpc::Timing;

/// The method that a call came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Door {
    Check,
    Batch,
    Envoy,
    /// The only one that reads the limits and charges nothing.
    Quota,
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
    rules: Rules,
    domains: HashMap<Box<[u8]>, LiveDomain>,
    engine: Engine,
    metrics: Arc<Metrics>,
}

struct LiveDomain {
    rules: Arc<Domain>,
    metrics: DomainMetrics,
    recent_calls: Arc<RecentCalls>,
}

impl Snapshot {
    pub(super) fn empty(engine: Engine, metrics: Arc<Metrics>) -> Self {
        Self { rules: Rules::default(), domains: HashMap::default(), engine, metrics }
    }

    pub(super) fn with_rules(&self, rules: Rules) -> Self {
        let domains = self.metrics.resolve(&rules).into_iter().map(|(rules, metrics)| {
            let name = Box::<[u8]>::from(rules.name().as_bytes());
            let recent_calls = self.domains.get(&name).map(|old| Arc::clone(&old.recent_calls));
            (name, LiveDomain { rules, metrics, recent_calls: recent_calls.unwrap_or_default() })
        });
        self.engine.count_replicas(rules.uses_split());
        Self {
            domains: domains.collect(),
            rules,
            engine: self.engine.clone(),
            metrics: Arc::clone(&self.metrics),
        }
    }

    pub fn rules(&self) -> &Rules {
        &self.rules
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Takes what it can from memory and queues the rest before it returns, so calls are charged in the
    /// order of this method, however they are awaited.
    pub fn decide(&self, question: &Question) -> Result<Begun<'_>, Refusal> {
        let &Question { door, timing, .. } = question;
        let Some(domain) = self.domains.get(question.domain) else {
            self.metrics.count_unknown_domain(door);
            return Err(Refusal::UnknownDomain);
        };
        let plan = domain.rules.plan(&question.call).map_err(|error| {
            self.metrics.count_invalid(door);
            Refusal::Invalid(error)
        })?;
        let gated = domain.rules.settings().activation_gate.is_some_and(|threshold| {
            domain.recent_calls.fetch_add((door != Door::Quota).into(), timing.arrived) < threshold
        });
        let options = CallOptions { deadline: timing.deadline, gated };
        let decision = match door {
            _ if plan.charges.is_empty() => Decision::Ready(Verdict {
                allowed: !plan.is_denied(),
                retry_after: None,
                standings: Standings::new(),
                basis: Basis::Exact,
            }),
            Door::Quota => self.engine.read(&plan.charges, options),
            Door::Check | Door::Batch | Door::Envoy => self.engine.decide(&plan.charges, options),
        };
        Ok(Begun { door, domain, plan, decision })
    }
}

/// A call that is decided, or waits for the store.
pub struct Begun<'r> {
    door: Door,
    domain: &'r LiveDomain,
    plan: Plan<'r>,
    decision: Decision,
}

impl<'r> Begun<'r> {
    /// What `reply` makes of the outcome. Only a call that waits for the store is moved to the heap.
    pub fn reply<T: Send + 'r>(
        self,
        reply: impl FnOnce(&Outcome<'r>) -> T + Send + 'r,
    ) -> impl Future<Output = T> + Send + Unpin + 'r {
        let Self { door, domain, plan, decision } = self;
        let finish = move |verdict| {
            let outcome = Outcome { domain: &domain.rules, plan, verdict };
            domain.metrics.count(door, &outcome);
            reply(&outcome)
        };
        match decision {
            Decision::Ready(verdict) => Either::Left(ready(finish(verdict))),
            Decision::Pending(pending) => Either::Right(Box::pin(pending.into_future().map(finish))),
        }
    }
}
