//! What a call costs under one policy.

use std::collections::BTreeMap;

use quotaline_core::{Amount, Effect};

use super::policy::Counting;
use crate::{Call, CallError, Descriptor, DescriptorSet, Protocol};

pub(super) struct Price {
    pub amount: Amount,
    pub effect: Effect,
    /// Those whose status the charge bears on.
    pub descriptors: DescriptorSet,
}

/// The named cost that a descriptor's hits are, if they are not the plain one.
fn cost_name<'a>(descriptor: &Descriptor<'a>) -> Option<&'a [u8]> {
    descriptor.entries.iter().find(|entry| entry.key == b"cost_key").map(|entry| entry.value)
}

/// `used` holds the descriptors from which the policy took attributes.
pub(super) fn price(call: &Call, counting: &Counting, used: DescriptorSet) -> Price {
    let name = counting.cost_key.as_deref().map(str::as_bytes);
    let effect = |by_default| match counting.charge_denied.unwrap_or(by_default) {
        true => Effect::Incurred,
        false => Effect::Take,
    };
    match *call {
        Call::Attributes { cost, costs, .. } => {
            let named = |name| costs.iter().filter(|it| it.name == name).map(|it| it.amount).sum();
            Price { amount: name.map_or(cost, named), effect: effect(false), descriptors: used }
        }
        Call::Descriptors { descriptors, cost, protocol } => {
            let mut bears_on = used;
            if used.is_empty() {
                (0..descriptors.len()).for_each(|index| bears_on.extend(DescriptorSet::only(index)));
            }
            // The policy's own descriptors give the amount if they can. A charge beats a refund.
            let of_this_cost = descriptors.iter().enumerate().filter(|(_, it)| cost_name(it) == name);
            let offers =
                of_this_cost.map(|(index, it)| (used.contains(index), !it.refund, it.hits.unwrap_or(cost)));
            let fallback = if descriptors.is_empty() && name.is_none() { cost } else { Amount::ZERO };
            let (_, charges, amount) = offers.max().unwrap_or((false, true, fallback));
            let reported = name.is_some() && protocol == Protocol::Envoy;
            let effect = if charges { effect(reported) } else { Effect::Refund };
            Price { amount, effect, descriptors: bears_on }
        }
    }
}

/// What a call takes of a limit on calls in flight: one place, whatever its cost. A question that costs
/// nothing takes none, and nor does a refund or a cost that Envoy reports after the response.
pub(super) fn places(call: &Call) -> Amount {
    let starts = match *call {
        Call::Attributes { cost, costs, .. } => {
            !cost.is_zero() || costs.iter().any(|it| !it.amount.is_zero())
        }
        Call::Descriptors { descriptors, cost, .. } => descriptors
            .iter()
            .any(|it| cost_name(it).is_none() && !it.refund && !it.hits.unwrap_or(cost).is_zero()),
    };
    Amount::new(starts.into())
}

/// Refuses a cost that no policy knows. Envoy admits a call that gets an error, so there it is one only
/// if the call has nothing else to be limited by.
pub(super) fn check_names(call: &Call, known: &BTreeMap<String, isize>) -> Result<(), CallError> {
    let is_unknown = |name: &&[u8]| !str::from_utf8(name).is_ok_and(|name| known.contains_key(name));
    let unknown = match *call {
        Call::Attributes { costs, .. } => costs.iter().map(|cost| cost.name).find(is_unknown),
        Call::Descriptors { descriptors, protocol, .. } => {
            let all_unknown = || descriptors.iter().all(|it| cost_name(it).as_ref().is_some_and(is_unknown));
            let first = descriptors.iter().filter_map(cost_name).find(is_unknown);
            first.filter(|_| protocol != Protocol::Envoy || all_unknown())
        }
    };
    let Some(name) = unknown else { return Ok(()) };
    let name = String::from_utf8_lossy(&name[..name.len().min(crate::MAX_KEY_BYTES)]).into_owned();
    Err(CallError::UnknownCost { name, known: known.keys().cloned().collect() })
}
