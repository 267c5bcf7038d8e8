//! Phrases that the log and the commands share.

use quotaline_policy::Rules;

/// A description of rules names the domains if there are at most this many.
const MOST_DOMAINS_NAMED: usize = 8;

/// Such as `3 policies in 2 domains (api, login)`.
pub fn describe_rules(rules: &Rules) -> String {
    let policies = rules.domains().map(|domain| domain.policy_count()).sum();
    let (policies, domains) = (count(policies, "policy", "policies"), rules.domain_names());
    match domains.len() {
        0 => policies,
        number @ ..=MOST_DOMAINS_NAMED => {
            format!("{policies} in {} ({})", count(number, "domain", "domains"), domains.join(", "))
        }
        number => format!("{policies} in {number} domains"),
    }
}

/// Such as `1 policy` or `2 policies`.
pub fn count(number: usize, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
