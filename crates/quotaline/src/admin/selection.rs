//! Which counters an admin means.

use std::time::Duration;

use quotaline_core::{Amount, Charge, Role};
use quotaline_policy::{
    Attribute, Call, CounterValues, Descriptor, Domain, Plan, Protocol, STAND_IN, stand_in_key, value_bytes,
};
use quotaline_proto::v1::CounterSelector;
use tonic::Status;

use super::convert::excerpt;

/// An attribute as reports write it, turned back into what the call had.
pub struct Given {
    key: Vec<u8>,
    /// Only a call with attributes has stand-ins.
    key_of_attribute: Vec<u8>,
    value: Vec<u8>,
}

impl Given {
    pub fn new(key: &str, text: &str) -> Self {
        let value = value_bytes(text);
        let key_of_attribute = if value.starts_with(&[STAND_IN]) { stand_in_key(key) } else { key.into() };
        Self { key: key.into(), key_of_attribute, value }
    }

    pub fn attribute(&self) -> Attribute<'_> {
        Attribute::new(&self.key_of_attribute, &self.value)
    }

    pub fn entry(&self) -> Attribute<'_> {
        Attribute::new(&self.key, &self.value)
    }
}

/// The plan of the selector's call, with only the charges that it picks.
pub fn select<'d>(domain: &'d Domain, selector: &CounterSelector) -> Result<Plan<'d>, Status> {
    let given = Vec::from_iter(selector.attributes.iter().map(|(key, value)| Given::new(key, value)));
    let entries = Vec::from_iter(selector.descriptors.iter().map(|descriptor| {
        Vec::from_iter(descriptor.entries.iter().map(|it| Given::new(&it.key, &it.value)))
    }));
    let attributes = Vec::from_iter(given.iter().map(Given::attribute));
    let descriptors = Vec::from_iter(entries.iter().map(|entries| Descriptor {
        entries: entries.iter().map(Given::entry).collect(),
        ..Descriptor::default()
    }));
    let call = match (attributes.is_empty(), descriptors.is_empty()) {
        (_, true) => Call::new(&attributes),
        (true, _) => {
            Call::Descriptors { descriptors: &descriptors, cost: Amount::ONE, protocol: Protocol::Quotaline }
        }
        _ => {
            return Err(Status::invalid_argument(
                "descriptors: they cannot be sent together with attributes",
            ));
        }
    };
    let period = selector.period.map(Duration::try_from).transpose();
    let period = period.map_err(|_| Status::invalid_argument("period: it is negative"))?;

    let (mut passed_over, mut named_applies) = (Vec::new(), selector.policy.is_empty());
    let plan = plan_where(domain, &call, |charge, name, values| {
        let (name, length) = (String::from_utf8_lossy(name), Duration::from(charge.limit.period()));
        named_applies |= name == selector.policy;
        let mut needs = needs(selector, &name, values);
        needs.extend(period.filter(|period| *period != length).map(|_| "that period".into()));
        passed_over.push(format!("{name:?} with a period of {length:?} needs {}", needs.join(" and ")));
        needs.is_empty()
    })?;
    if !plan.charges.is_empty() {
        return Ok(plan);
    }
    let cause = match passed_over.is_empty() {
        _ if !named_applies => why_not(domain, &call, &selector.policy),
        true => "no limit applies to such a call".into(),
        false => "no counter is picked".into(),
    };
    passed_over.insert(0, format!("counters: {cause}"));
    Err(Status::not_found(excerpt(passed_over.join(". "))))
}

/// What the selector lacks to pick the counter of `policy` that has these values.
fn needs(selector: &CounterSelector, policy: &str, values: &CounterValues) -> Vec<String> {
    let CounterSelector { attributes, descriptors, .. } = selector;
    let entries = || descriptors.iter().flat_map(|it| &it.entries);
    let is_given = |key: &String| attributes.contains_key(key) || entries().any(|it| it.key == *key);
    let lacking = values.iter().filter(|(key, value)| value.is_empty() && !is_given(key));
    let mut needs =
        Vec::from_iter(lacking.map(|(key, _)| format!("the attribute {key} (`{key}=` is the empty value)")));
    let is_meant = match selector.policy.as_str() {
        // What all callers share is not one caller's.
        "" => !values.is_empty() || (attributes.is_empty() && descriptors.is_empty()),
        named => named == policy,
    };
    needs.extend((!is_meant).then(|| format!("its name as the policy (--policy {policy})")));
    needs
}

fn why_not(domain: &Domain, call: &Call, policy: &str) -> String {
    let skipped = domain.explain(call).map(|it| it.skipped).unwrap_or_default();
    match skipped.iter().find(|it| it.policy == policy) {
        Some(skipped) => format!("{policy:?} does not apply to such a call: {}", skipped.reason),
        None => format!("no policy {policy:?} has a limit for such a call"),
    }
}

/// The plan of `call`, with the charges that `keep` picks by their policy and their counter's values. None
/// of them can stand in for another.
pub fn plan_where<'d>(
    domain: &'d Domain,
    call: &Call,
    mut keep: impl FnMut(&Charge, &[u8], &CounterValues) -> bool,
) -> Result<Plan<'d>, Status> {
    let invalid = |error| Status::invalid_argument(excerpt(error));
    let (whole, values) =
        (domain.plan(call).map_err(invalid)?, domain.counter_values(call).map_err(invalid)?);
    let mut plan = Plan::default();
    for ((charge, origin), values) in whole.charges.into_iter().zip(whole.origins).zip(values) {
        let is_new = plan.charges.iter().all(|known| known.key != charge.key);
        if is_new && keep(&charge, &origin.label.policy, &values) {
            plan.charges.push(Charge { role: Role::Required, ..charge });
            plan.origins.push(origin);
        }
    }
    Ok(plan)
}
