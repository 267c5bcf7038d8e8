//! A round's rules in both formats, and what they allow.

use std::collections::HashMap;

use crate::load::{KeyPicker, value_text};
use crate::work::{Door, Rule, Work};

pub const DOMAIN: &str = "bench";
pub const TENANT: &str = "tenant";
pub const TOKEN_ISSUER: &str = "bench";
pub const TOKEN_SECRET: &str = "a secret of thirty-two bytes, or more";
pub const SECRET_VARIABLE: &str = "BENCH_SECRET";

/// Where forward-auth finds the user. A request without one is denied, so that it shows in the count.
pub fn forward_auth(door: Door) -> String {
    let settings = match door {
        Door::Auth => "attributes.user = 'header:x-user'".into(),
        Door::AuthJwt => format!(
            "attributes.user = 'claim:sub'\n\
             jwt = {{ secret_env = {SECRET_VARIABLE:?}, issuer = {TOKEN_ISSUER:?}, audience = [] }}"
        ),
        _ => return String::new(),
    };
    format!(
        "[[policy]]\ndomain = {DOMAIN:?}\nname = 'anonymous'\nmatch.user.present = false\naction = 'deny'\n\
         [domain.{DOMAIN}.forward_auth]\n{settings}\n"
    )
}

/// Every limit is raised by `bonus`, so that a reload has something to change.
pub fn native(work: &Work, bonus: u64) -> String {
    let policy = |(tenant, rule): (Option<String>, &Rule)| {
        let Rule { attribute, limit, period, .. } = rule;
        let name = format!("{attribute}{}", tenant.as_deref().unwrap_or_default());
        let scope = if rule.is_local { "local" } else { "shared" };
        let matcher =
            tenant.map(|tenant| format!("match = {{ {TENANT} = {tenant:?} }}\n")).unwrap_or_default();
        let algorithm = rule.algorithm.map(|name| format!(", algorithm = {name:?}")).unwrap_or_default();
        let rate = format!("{}/{}s", limit + bonus, period.as_secs());
        format!(
            "[[policy]]\ndomain = {DOMAIN:?}\nname = {name:?}\nscope = {scope:?}\n{matcher}\
             per = [{attribute:?}]\nlimits = [{{ rate = {rate:?}{algorithm} }}]\n"
        )
    };
    tenants(work).flat_map(|t| work.rules.iter().map(move |rule| (t.clone(), rule))).map(policy).collect()
}

/// In envoyproxy/ratelimit's format, where every limit is a fixed window of a minute.
pub fn envoy(work: &Work, bonus: u64) -> String {
    let node = |Rule { attribute, limit, .. }: &Rule| {
        format!("{{key: {attribute}, rate_limit: {{unit: minute, requests_per_unit: {}}}}}", limit + bonus)
    };
    let nodes: Vec<String> = work.rules.iter().map(node).collect();
    let top: Vec<String> = match work.tenants {
        None => nodes,
        Some(_) => {
            let nodes = nodes.join(", ");
            let tenant = |name| format!("{{key: {TENANT}, value: {name:?}, descriptors: [{nodes}]}}");
            tenants(work).flatten().map(tenant).collect()
        }
    };
    format!("domain: {DOMAIN}\ndescriptors:\n- {}\n", top.join("\n- "))
}

fn tenants(work: &Work) -> impl Iterator<Item = Option<String>> {
    (0..work.tenants.unwrap_or(1)).map(|tenant| work.tenants.map(|_| value_text(tenant)))
}

/// What ideal counters would admit of the first `decisions` that a round asks for, within so many windows.
pub fn most_allowed(work: &Work, decisions: u64, windows: u64) -> u64 {
    let mut picker = KeyPicker::new(work.keys);
    let reachable: Vec<&Rule> = work.rules.iter().filter(|rule| rule.limit * windows < decisions).collect();
    let mut used = HashMap::new();
    let mut admits = |key: u64| {
        let counter = |rule: &Rule| (rule.attribute, key % work.tenants.unwrap_or(1), key % rule.values);
        let fits =
            reachable.iter().all(|rule| used.get(&counter(rule)).unwrap_or(&0) < &(rule.limit * windows));
        for rule in reachable.iter().filter(|_| fits) {
            *used.entry(counter(rule)).or_insert(0) += 1;
        }
        fits
    };
    (0..decisions).map(|_| u64::from(admits(picker.pick()))).sum()
}

#[cfg(test)]
mod tests {
    use super::most_allowed;
    use crate::scenarios::SCENARIOS;

    #[test]
    fn the_ideal_counter_admits_the_limit_in_each_window_or_else_every_call() {
        for (name, decisions, windows, want) in [
            ("spent", 999, 1, 999),
            ("spent", 5_000, 1, 1_000),
            ("spent", 5_000, 2, 2_000),
            ("new", 500, 1, 500),
        ] {
            let scenario = SCENARIOS.iter().find(|scenario| scenario.name == name).unwrap();
            assert_eq!(most_allowed(&scenario.work, decisions, windows), want, "{name}, {decisions} calls");
        }
    }
}
