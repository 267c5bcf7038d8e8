//! What each descriptor of a call finds in the tree.

use quotaline_core::Scope;

use super::EnvoyDomain;
use crate::{
    Applied, Call, CallError, CounterName, Descriptor, Explanation, NativeDomain, Skipped, describe_limit,
};

impl EnvoyDomain {
    pub(crate) fn explain(
        &self,
        call: &Call,
        run_time: Option<&NativeDomain>,
    ) -> Result<Explanation, CallError> {
        let Call::Descriptors { descriptors, cost, .. } = *call else {
            return Err(CallError::NeedsDescriptors);
        };
        let plan = self.plan(call, run_time)?;
        let mut explanation = Explanation { domain: self.name.clone(), ..Explanation::default() };
        for (index, (descriptor, rule)) in descriptors.iter().zip(&plan.rules).enumerate() {
            let location = format!("descriptor {}", index + 1);
            let Some(rule) = rule else {
                let reason = self.why_no_rule(descriptor);
                explanation.skipped.push(Skipped { policy: entries(descriptor), location, reason });
                continue;
            };
            let charges =
                plan.charges.iter().zip(&plan.origins).filter(|(_, it)| it.descriptors.contains(index));
            let limits: Vec<_> = charges.map(|(charge, _)| describe_limit(&charge.limit)).collect();
            let counter = CounterName {
                resettable: false,
                policy: self.name.clone(),
                values: self.counted_entries(descriptor).into_iter().collect(),
                local: rule.scope == Scope::Local,
            };
            let winner = run_time.and_then(|it| it.override_of(rule.label()?, &descriptor.entries));
            let replaced = rule.replaces.iter().map(|name| text(name));
            explanation.applied.push(Applied {
                policy: winner.map_or(&*rule.path, |it| it.name).to_owned(),
                location,
                shadow: rule.shadow,
                replaces: winner.map(|_| rule.path.clone()).into_iter().chain(replaced).collect(),
                counter: (!limits.is_empty()).then_some(counter),
                limits,
                cost: descriptor.hits.unwrap_or(cost).get(),
                ..Applied::default()
            });
        }
        Ok(explanation)
    }

    fn why_no_rule(&self, descriptor: &Descriptor) -> String {
        let nodes = self.root.walk(&descriptor.entries);
        match (descriptor.entries.get(nodes.len()), nodes.last().and_then(|node| node.rule.as_ref())) {
            (Some(entry), _) => format!("nothing at depth {} matches {:?}", nodes.len() + 1, text(entry.key)),
            (None, None) => "the node that it reaches has no rate_limit".into(),
            (None, Some(rule)) => format!("another rule of the call replaces {}", text(&rule.name)),
        }
    }
}

fn entries(descriptor: &Descriptor) -> String {
    let pairs = descriptor.entries.iter().map(|entry| format!("{}={:?}", text(entry.key), text(entry.value)));
    pairs.collect::<Vec<_>>().join(", ")
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
