//! A domain of native policies, with exact matching and plain limits.

use bytes::Bytes;
use quotaline_core::{Charge, Namespace};
use smallvec::SmallVec;

use crate::rate::describe_period;
use crate::*;

#[derive(Debug)]
pub struct NativeDomain {
    policies: Vec<(PolicyDef, Namespace, Vec<Label>)>,
}

impl NativeDomain {
    pub fn compile(name: &str, _: &DomainSettings, mut policies: Vec<&PolicyDef>, _: &mut Problems) -> Self {
        policies.sort_by_key(|it| &it.name);
        let compiled = policies.into_iter().enumerate().map(|(policy_index, it)| {
            let label = |limit: &Located<_>| Label {
                policy: Bytes::from(it.name.clone()),
                header_name: format!("{}:{}", it.name, describe_period(&limit.value)).into(),
                policy_index,
                by_cost: true,
                shadow: false,
            };
            let labels =
                if let Outcome::Limits(all) = &it.outcome { all.iter().map(label).collect() } else { vec![] };
            (it.clone(), Namespace::new([name.as_bytes(), it.name.as_bytes()]), labels)
        });
        Self { policies: compiled.collect() }
    }

    pub(crate) fn policy_names(&self) -> Vec<&str> {
        self.policies.iter().map(|it| it.0.name.as_str()).collect()
    }

    pub(crate) fn uses_split(&self) -> bool {
        self.policies.iter().any(|it| it.0.on_store_failure == Some(quotaline_core::OnStoreFailure::Split))
    }

    pub(crate) fn plan(&self, call: &Call) -> Result<Plan<'_>, CallError> {
        let mut descriptors = DescriptorSet::default();
        let (attributes, cost): (SmallVec<[Attribute; 8]>, _) = match *call {
            Call::Attributes { attributes, cost, .. } => (attributes.into(), cost),
            Call::Descriptors { descriptors: all, cost, .. } => {
                (0..all.len()).for_each(|index| descriptors.extend(DescriptorSet::only(index)));
                (all.iter().flat_map(|it| it.entries.iter().copied()).collect(), cost)
            }
        };
        let get = |key: &String| attributes.iter().find(|it| it.key == key.as_bytes()).map(|it| it.value);
        let holds = |it: &ConditionDef| {
            it.patterns.iter().any(|pattern| matches!(&pattern.value, PatternDef::Text(text) if get(&it.attribute) == Some(text.as_bytes())))
        };
        let mut plan = Plan::default();
        for (policy, namespace, labels) in self.policies.iter().filter(|it| it.0.conditions.iter().all(holds))
        {
            let Outcome::Limits(limits) = &policy.outcome else { continue };
            let counter =
                namespace.counter(policy.per.iter().flatten().map(|key| get(key).unwrap_or_default()));
            for (limit, label) in limits.iter().zip(labels) {
                let scope = policy.scope.unwrap_or_default();
                let charge = Charge { scope, ..Charge::new(counter, limit.value.clone(), cost) };
                plan.push(charge, Origin { label, descriptors })?;
            }
        }
        Ok(plan)
    }
}
