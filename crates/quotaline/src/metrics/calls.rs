//! Counts of calls by domain and by policy, in a bounded number of series.
//!
//! The counts are plain atomics, since the prometheus crate's labelled counters would give domain `ab`
//! with policy `c` the same series as `a` with `bc`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use quotaline_core::Basis;
use quotaline_policy::{Action, Domain, Label, Rules};

use super::DOORS;
use super::peaks::{Peak, Peaks};
use super::scraped::{Emit, Family};
use crate::limiter::{Applied, Door, Outcome};

/// With 11 series for a domain and 3 for a policy, a scrape stays under 6,000.
const MAX_DOMAINS: usize = 200;
const MAX_POLICIES: usize = 1000;
/// The label of the domains or policies that have no series of their own.
const OTHER: &str = "(other)";

#[derive(Debug, Default)]
struct DomainCounts {
    /// For each door that decides: allowed, and denied.
    calls: [[AtomicU64; 2]; Door::Quota as usize],
    degraded: AtomicU64,
    gated: AtomicU64,
    unmatched: AtomicU64,
}

#[derive(Debug, Default)]
struct PolicyCounts {
    allowed: AtomicU64,
    denied: AtomicU64,
    shadow_denied: AtomicU64,
    peaks: Peaks,
}

/// One domain's counts at some moment.
pub struct DomainReading {
    pub name: String,
    pub allowed: u64,
    pub denied: u64,
    pub degraded: u64,
    pub policies: Vec<PolicyReading>,
}

pub struct PolicyReading {
    pub name: String,
    pub allowed: u64,
    pub denied: u64,
    pub shadow_denied: u64,
    pub peaks: Vec<Peak>,
}

/// Where one domain's calls are counted.
#[derive(Debug)]
pub struct DomainMetrics {
    domain: Arc<DomainCounts>,
    /// By [`Label::policy_index`].
    policies: Vec<Option<Arc<PolicyCounts>>>,
    /// For the policies that have no series of their own.
    other: Option<Arc<PolicyCounts>>,
}

impl DomainMetrics {
    pub fn count(&self, door: Door, outcome: &Outcome) {
        let Outcome { plan, verdict, .. } = outcome;
        let Some(calls) = self.domain.calls.get(door as usize) else { return };
        add(&calls[usize::from(!verdict.allowed)]);
        crate::telemetry::observe(outcome);
        match verdict.basis {
            Basis::Exact => {}
            Basis::Degraded => add(&self.domain.degraded),
            Basis::Gated => add(&self.domain.gated),
        }
        if !plan.matched {
            add(&self.domain.unmatched);
        }
        for it in plan.action.iter().chain(&plan.shadow_actions) {
            self.count_policy(it.label, it.action == Action::Deny, verdict.allowed);
        }
        // A policy's limits lie together, and count as one.
        let mut limits = outcome.limits().inspect(|it| self.note_peak(it)).peekable();
        while let Some(first) = limits.next() {
            let mut exceeded = first.standing.exceeded;
            while let Some(next) = limits.next_if(|next| next.label.policy_index == first.label.policy_index)
            {
                exceeded |= next.standing.exceeded;
            }
            self.count_policy(first.label, exceeded, verdict.allowed);
        }
    }

    fn note_peak(&self, Applied { label, limit, standing, .. }: &Applied) {
        if label.shadow
            && standing.current
            && let Some(Some(counts)) = self.policies.get(label.policy_index)
        {
            counts.peaks.note(limit, standing.used);
        }
    }

    fn count_policy(&self, label: &Label, objects: bool, call_allowed: bool) {
        let own = self.policies.get(label.policy_index).and_then(Option::as_ref);
        let Some(counts) = own.or(self.other.as_ref()) else { return };
        match (objects, call_allowed) {
            (true, _) if label.shadow => add(&counts.shadow_denied),
            (true, false) => add(&counts.denied),
            (false, true) => add(&counts.allowed),
            // Another policy settled the call.
            (true, true) | (false, false) => {}
        }
    }
}

fn add(count: &AtomicU64) {
    count.fetch_add(1, Relaxed);
}

/// The counts that have labels.
#[derive(Clone, Debug, Default)]
pub struct Series(BTreeMap<String, DomainSeries>);

#[derive(Clone, Debug, Default)]
struct DomainSeries {
    counts: Arc<DomainCounts>,
    policies: BTreeMap<String, Arc<PolicyCounts>>,
}

impl Series {
    pub fn resolve(&mut self, rules: &Rules) -> Vec<(Arc<Domain>, DomainMetrics)> {
        let old = std::mem::take(&mut self.0);
        let mut domains: Vec<_> = rules.domains().map(|domain| (domain, domain.policy_count())).collect();
        // Smallest first, so that one huge domain cannot take every series.
        domains.sort_by_key(|(domain, policies)| (*policies, domain.name()));
        let mut policies_left = MAX_POLICIES;
        let resolve = |(position, (domain, policies)): (usize, (&Arc<Domain>, usize))| {
            let name = if position < MAX_DOMAINS { domain.name() } else { OTHER };
            let old = old.get(name).cloned().unwrap_or_default();
            let series = (self.0.entry(name.into()))
                .or_insert_with(|| DomainSeries { counts: old.counts, policies: BTreeMap::new() });
            let named = if name == OTHER { 0 } else { policies.min(policies_left) };
            policies_left -= named;
            let mut counts_of = |policy: &str| {
                let inherit = || old.policies.get(policy).cloned().unwrap_or_default();
                Arc::clone(series.policies.entry(policy.into()).or_insert_with(inherit))
            };
            let mut counts = Vec::new();
            for (index, policy) in domain.policies().take(named) {
                counts.resize(index, None);
                counts.push(Some(counts_of(policy)));
            }
            let other = (named < policies).then(|| counts_of(OTHER));
            (
                Arc::clone(domain),
                DomainMetrics { domain: Arc::clone(&series.counts), policies: counts, other },
            )
        };
        domains.into_iter().enumerate().map(resolve).collect()
    }

    pub fn read(self) -> Vec<DomainReading> {
        let policy = |(name, counts): (String, Arc<PolicyCounts>)| PolicyReading {
            name,
            allowed: counts.allowed.load(Relaxed),
            denied: counts.denied.load(Relaxed),
            shadow_denied: counts.shadow_denied.load(Relaxed),
            peaks: counts.peaks.read(),
        };
        let domain = |(name, DomainSeries { counts, policies })| {
            let [allowed, denied] =
                [0, 1].map(|outcome| counts.calls.iter().map(|door| door[outcome].load(Relaxed)).sum());
            let (degraded, policies) = (counts.degraded.load(Relaxed), policies.into_iter().map(policy));
            DomainReading { name, allowed, denied, degraded, policies: policies.collect() }
        };
        self.0.into_iter().map(domain).collect()
    }

    fn emit_calls(&self, emit: Emit) {
        for (domain, series) in &self.0 {
            for (door, [allowed, denied]) in DOORS.iter().zip(&series.counts.calls) {
                emit(&[domain, door, "allowed"], allowed.load(Relaxed));
                emit(&[domain, door, "denied"], denied.load(Relaxed));
            }
        }
    }

    fn emit_policies(&self, emit: Emit) {
        for (domain, series) in &self.0 {
            for (policy, counts) in &series.policies {
                emit(&[domain, "allowed", policy], counts.allowed.load(Relaxed));
                emit(&[domain, "denied", policy], counts.denied.load(Relaxed));
                emit(&[domain, "shadow_denied", policy], counts.shadow_denied.load(Relaxed));
            }
        }
    }

    fn emit_each_domain(&self, emit: Emit, count: fn(&DomainCounts) -> &AtomicU64) {
        for (domain, series) in &self.0 {
            emit(&[domain], count(&series.counts).load(Relaxed));
        }
    }
}

pub const FAMILIES: &[Family<Series>] = &[
    Family {
        name: "quotaline_calls_total",
        help: "Calls decided.",
        labels: &["domain", "door", "outcome"],
        read: Series::emit_calls,
    },
    Family {
        name: "quotaline_policy_calls_total",
        help: "Calls that a policy allowed, denied, or would have denied.",
        labels: &["domain", "outcome", "policy"],
        read: Series::emit_policies,
    },
    Family {
        name: "quotaline_degraded_calls_total",
        help: "Calls decided by the fallback.",
        labels: &["domain"],
        read: |series, emit| series.emit_each_domain(emit, |counts| &counts.degraded),
    },
    Family {
        name: "quotaline_gated_calls_total",
        help: "Calls that the activation gate kept from the store.",
        labels: &["domain"],
        read: |series, emit| series.emit_each_domain(emit, |counts| &counts.gated),
    },
    Family {
        name: "quotaline_unmatched_calls_total",
        help: "Calls that matched no policy.",
        labels: &["domain"],
        read: |series, emit| series.emit_each_domain(emit, |counts| &counts.unmatched),
    },
];
