//! A decided call, as the doors read it.

use std::cmp::Reverse;

use quotaline_core::{Amount, Charge, Limit, Span, Standing, Verdict};
use quotaline_policy::{DescriptorSet, Domain, Label, Plan};

#[derive(Debug)]
pub struct Outcome<'r> {
    pub domain: &'r Domain,
    pub plan: Plan<'r>,
    /// Its standings are in the order of the plan's charges.
    pub verdict: Verdict,
}

/// One limit that applied to a call.
#[derive(Clone, Copy, Debug)]
pub struct Applied<'o> {
    pub charge: &'o Charge,
    pub limit: &'o Limit,
    pub label: &'o Label,
    pub descriptors: &'o DescriptorSet,
    pub standing: &'o Standing,
}

impl Outcome<'_> {
    pub fn limits(&self) -> impl Iterator<Item = Applied<'_>> {
        Applied::all(&self.plan, &self.verdict)
    }

    /// Without the shadow limits, of which an end user must learn nothing.
    pub fn enforced(&self) -> impl Iterator<Item = Applied<'_>> {
        self.limits().filter(|it| !it.label.shadow)
    }

    /// The least that is known to be left of the limits that `cost` is charged to.
    pub fn remaining(&self) -> Option<Amount> {
        let known = self.enforced().filter(|it| it.label.by_cost && it.standing.current);
        known.map(|it| it.standing.remaining).min()
    }

    /// The limit to tell an end user about: the one that sets a denied call's wait, or else the tightest.
    pub fn binding(&self) -> Option<Applied<'_>> {
        if self.verdict.allowed {
            // An exceeded limit that let the call pass is an alternative, which another stood in for.
            return Applied::tightest(self.enforced().filter(|it| !it.standing.exceeded));
        }
        self.enforced().find(|it| it.standing.exceeded && it.standing.retry_after == self.verdict.retry_after)
    }
}

impl<'o> Applied<'o> {
    /// In the order of the plan's charges.
    pub fn all(plan: &'o Plan, verdict: &'o Verdict) -> impl Iterator<Item = Self> {
        plan.charges.iter().zip(&plan.origins).zip(&verdict.standings).map(|((charge, origin), standing)| {
            Self {
                charge,
                limit: &charge.limit,
                label: origin.label,
                descriptors: &origin.descriptors,
                standing,
            }
        })
    }

    /// The one that matters most to a caller: the longest wait, or else the least left. Amounts of
    /// different costs, such as calls and tokens, do not compare, so the plain cost goes ahead.
    pub fn tightest(limits: impl Iterator<Item = Self>) -> Option<Self> {
        limits.min_by_key(|Self { label, standing, .. }| {
            let wait = standing.exceeded.then(|| standing.retry_after.unwrap_or(Span::MAX));
            (
                Reverse(wait),
                !standing.current,
                !label.by_cost,
                standing.remaining,
                Reverse(standing.reset_after),
            )
        })
    }
}
