//! Turns a call's descriptors into charges.

use quotaline_core::{Amount, Charge, CounterId, Effect, Group, Limit, Namespace, OnStoreFailure, Role};
use smallvec::SmallVec;

use super::tree::Level;
use super::{Options, Rule, limits};
use crate::run_time::on_counters_of;
use crate::{Call, CallError, Descriptor, DescriptorSet, Label, NativeDomain, Origin, Plan, Protocol};

#[derive(Debug)]
pub struct EnvoyDomain {
    pub(super) name: String,
    pub(super) namespace: Namespace,
    pub(super) options: Options,
    pub(super) root: Level,
    /// Stands in for a descriptor that brings its own limit, and so skips the tree.
    pub(super) override_rule: Rule,
    pub(super) override_label: Label,
    pub(super) policy_names: Vec<String>,
}

impl EnvoyDomain {
    pub(crate) fn policy_names(&self) -> Vec<&str> {
        self.policy_names.iter().map(String::as_str).collect()
    }

    pub(crate) fn uses_split(&self) -> bool {
        self.rules()
            .into_iter()
            .chain([&self.override_rule])
            .any(|it| it.on_store_failure == OnStoreFailure::Split)
    }

    /// In the order in which they were written.
    pub fn rules(&self) -> Vec<&Rule> {
        let mut rules = Vec::new();
        self.root.collect_rules(&mut rules);
        rules
    }

    pub(crate) fn plan<'d>(
        &'d self,
        call: &Call,
        run_time: Option<&'d NativeDomain>,
    ) -> Result<Plan<'d>, CallError> {
        let Call::Descriptors { descriptors, cost, protocol } = *call else {
            return Err(CallError::NeedsDescriptors);
        };
        let mut found: SmallVec<[_; 4]> = descriptors.iter().map(|it| self.find(it)).collect();
        drop_replaced(&mut found);
        // A quota in shadow mode always passes, and then no other quota can deny the call.
        let quotas_bind =
            !found.iter().flatten().any(|(rule, _)| rule.quota && rule.shadow && !rule.unlimited);

        let mut plan = Plan::default();
        for (index, (descriptor, found)) in descriptors.iter().zip(found).enumerate() {
            plan.rules.push(found.map(|(rule, _)| rule));
            let Some((rule, counter)) = found else { continue };
            plan.matched = true;
            let role = match (rule.shadow, rule.quota) {
                (false, false) => Role::Required,
                (false, true) if quotas_bind => Role::Alternative(Group(index as u16)),
                _ => Role::Shadow(Group(index as u16)),
            };
            let charge = |limit: Limit| Charge {
                role,
                effect: effect(rule, descriptor, cost, protocol),
                scope: rule.scope,
                on_store_failure: rule.on_store_failure,
                ..Charge::new(counter, limit, descriptor.hits.unwrap_or(cost))
            };
            let descriptors = DescriptorSet::only(index);
            let replacement = run_time.and_then(|it| it.override_of(rule.label()?, &descriptor.entries));
            for (limit, label) in replacement.map_or(&rule.limits[..], |it| it.limits) {
                let limit =
                    replacement.map_or_else(|| limit.clone(), |_| on_counters_of(&rule.limits, limit));
                plan.push(charge(limit), Origin { label, descriptors })?;
            }
            if let Some(limit) = descriptor.limit {
                let origin = Origin { label: &self.override_label, descriptors };
                plan.push(charge(limits::of_override(limit, self.options)), origin)?;
            }
        }
        Ok(plan)
    }

    /// A counter is named by its entries and not by its rule, so usage survives any change of the rules.
    fn find(&self, descriptor: &Descriptor) -> Option<(&Rule, CounterId)> {
        let entries = &descriptor.entries;
        if descriptor.limit.is_some() {
            let counter = self.namespace.counter(entries.iter().flat_map(|entry| [entry.key, entry.value]));
            return Some((&self.override_rule, counter));
        }
        let nodes = self.root.walk(entries);
        let rule = nodes.last().filter(|_| nodes.len() == entries.len())?.rule.as_deref()?;
        let parts =
            entries.iter().zip(&nodes).flat_map(|(entry, node)| [entry.key, node.counted_value(entry)]);
        Some((rule, self.namespace.counter(parts)))
    }

    /// The name in statistics of a rule that [`Rule::names_values`], for a descriptor that it matched.
    pub fn name_with_values(&self, rule: &Rule, descriptor: &Descriptor) -> SmallVec<[u8; 256]> {
        let nodes =
            if descriptor.limit.is_some() { SmallVec::new() } else { self.root.walk(&descriptor.entries) };
        let mut name = SmallVec::from_slice(self.name.as_bytes());
        for (depth, entry) in descriptor.entries.iter().enumerate() {
            name.push(b'.');
            match nodes.get(depth) {
                Some(node) if node.share_threshold || !(rule.detailed_metric || node.value_to_metric) => {
                    name.extend_from_slice(node.label.as_bytes());
                }
                _ if entry.value.is_empty() => name.extend_from_slice(entry.key),
                _ => [entry.key, b"_", entry.value].into_iter().for_each(|part| name.extend_from_slice(part)),
            }
        }
        name
    }
}

/// A rule that is replaced still replaces others, and an unlimited one is never replaced.
fn drop_replaced(found: &mut [Option<(&Rule, CounterId)>]) {
    let replaced: SmallVec<[_; 4]> = found.iter().flatten().flat_map(|&(rule, _)| &rule.replaces).collect();
    for slot in found {
        slot.take_if(|(rule, _)| !rule.unlimited && replaced.contains(&&rule.name));
    }
}

/// Envoy reports a cost after the response in a call like any other, and only its being explicit tells.
fn effect(rule: &Rule, descriptor: &Descriptor, cost: Amount, protocol: Protocol) -> Effect {
    let is_reported = protocol == Protocol::Envoy && (descriptor.hits.is_some() || cost > Amount::ONE);
    if descriptor.refund {
        Effect::Refund
    } else if rule.charge_denied.unwrap_or(is_reported) {
        Effect::Incurred
    } else {
        Effect::Take
    }
}
