//! What run-time policies can do in a domain of Envoy's format: give a rule other limits.

use std::sync::Arc;

use quotaline_core::{Algorithm, Limit};

use super::layer::ByName;
use crate::envoy::EnvoyDomain;
use crate::{Label, Location, Mode, Outcome, PolicyDef, Problem, Source, did_you_mean};

/// A policy without limits for each of the domain's own, in their order, for run-time policies to override.
pub(super) fn roots(name: &str, domain: &EnvoyDomain) -> impl Iterator<Item = Arc<PolicyDef>> {
    let names = domain.policy_names();
    let mut enforced = vec![false; names.len()];
    for label in domain.rules().into_iter().filter_map(|rule| rule.label()) {
        enforced[label.policy_index] |= !label.shadow;
    }
    let location = Location::new(&Arc::new(Source::new(format!("the rules of {name}"), "")), 0..0);
    names.into_iter().zip(enforced).map(move |(policy, enforced)| {
        let root = PolicyDef::new(name.into(), policy.into(), Outcome::Limits(Vec::new()), location.clone());
        Arc::new(PolicyDef { mode: (!enforced).then_some(Mode::Shadow), ..root })
    })
}

pub(super) fn misfit(policy: &PolicyDef, rules: &ByName) -> Option<Problem> {
    const KEYS: [&str; 6] = ["domain", "name", "overrides", "rank", "match", "limits"];
    let printed = policy.to_toml().parse::<toml::Table>().ok()?;
    let mut keys = printed.get("policy")?.get(0)?.as_table()?.keys();
    let problem = if let Some(key) = keys.find(|key| !KEYS.contains(&key.as_str())) {
        let problem = Problem::error(format!("a policy in a domain of Envoy's format has no `{key}`"));
        problem.key(key).hint("it changes only a rule's limits: `[]` lifts them, and \"0/s\" denies")
    } else if rules.contains_key(&policy.name) == policy.overrides.is_some() {
        let message = "a policy in a domain of Envoy's format either overrides a rule or has its name";
        let names = || rules.keys().map(String::as_str);
        let example = did_you_mean(&policy.name, names()).or(names().next()).unwrap_or("RULE");
        let hint = format!("give it a name of its own and overrides = {example:?}, say");
        Problem::error(message).key("overrides").hint(hint)
    } else {
        return None;
    };
    Some(problem.at(&policy.location))
}

/// A plain `"150/m"` is a sliding window, and Envoy's rules are mostly fixed ones. So that usage carries
/// over, it takes the algorithm of the rule's limit with the same period.
pub(crate) fn on_counters_of(rule: &[(Limit, Label)], limit: &Limit) -> Limit {
    let is_plain = *limit.algorithm() == Algorithm::SlidingWindow && !limit.is_in_flight();
    let same_period = || rule.iter().map(|(own, _)| own).filter(|own| own.period() == limit.period());
    match same_period().next() {
        Some(own) if is_plain && !same_period().any(|own| own.shares_counter_with(limit)) => {
            if own.is_bucket() {
                Limit::token_bucket(limit.rate(), limit.period(), limit.capacity())
            } else {
                own.clone().with_capacity(limit.capacity())
            }
        }
        _ => limit.clone(),
    }
}
