//! The entries that picked each counter of a call.

use super::EnvoyDomain;
use crate::naming::{CounterValues, pair};
use crate::{Call, Descriptor, Plan};

impl EnvoyDomain {
    pub(crate) fn counter_values(&self, call: &Call, plan: &Plan) -> Vec<CounterValues> {
        let Call::Descriptors { descriptors, .. } = call else { return Vec::new() };
        let values = plan.origins.iter().map(|origin| {
            let found = descriptors.iter().enumerate().find(|(index, _)| origin.descriptors.contains(*index));
            found.map(|(_, descriptor)| self.counted_entries(descriptor)).unwrap_or_default()
        });
        values.collect()
    }

    /// A wildcard whose matches share a counter stands for their values.
    pub(super) fn counted_entries(&self, descriptor: &Descriptor) -> CounterValues {
        let nodes = self.root.walk(&descriptor.entries);
        let entries = descriptor.entries.iter().enumerate().map(|(depth, entry)| {
            let node = nodes.get(depth).filter(|_| descriptor.limit.is_none());
            pair(entry.key, node.map_or(entry.value, |node| node.counted_value(entry)))
        });
        entries.collect()
    }
}
