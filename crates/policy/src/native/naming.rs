//! The values that picked each counter of a call.

use quotaline_core::{Amount, CounterId};

use super::policy::Policy;
use super::{NativeDomain, walk};
use crate::naming::{CounterValues, pair};
use crate::{Call, CallError};

struct Counters<'d> {
    domain: &'d NativeDomain,
    found: Vec<(CounterId, CounterValues)>,
}

impl<'d> walk::Trace<'d> for Counters<'d> {
    fn applied(&mut self, Policy { counting, .. }: &'d Policy, values: &[&[u8]], _: Amount) {
        let names = counting.per.iter().map(|attribute| self.domain.names.name(*attribute));
        let pairs = names.zip(values).map(|(name, value)| pair(name, value)).collect();
        self.found.push((counting.namespace.counter(values.iter().copied()), pairs));
    }
}

impl NativeDomain {
    pub(crate) fn counter_values(&self, call: &Call) -> Result<Vec<CounterValues>, CallError> {
        let mut counters = Counters { domain: self, found: Vec::new() };
        let plan = walk::plan(self, call, &mut counters)?;
        let values = plan.charges.iter().map(|charge| {
            let found = counters.found.iter().find(|(counter, _)| counter.key(&charge.limit) == charge.key);
            found.map(|(_, values)| values.clone()).unwrap_or_default()
        });
        Ok(values.collect())
    }
}
