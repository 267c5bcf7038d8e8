use prometheus::TextEncoder;

use super::*;

/// The lines of the series that start with `prefix` and are not zero.
fn scrape(limiter: &Limiter, prefix: &str) -> Vec<String> {
    let page = page(limiter);
    let lines =
        page.lines().filter_map(|line| line.strip_prefix(prefix)).filter(|line| !line.ends_with(" 0"));
    lines.map(Into::into).collect()
}

fn page(limiter: &Limiter) -> String {
    TextEncoder::new().encode_to_string(&limiter.snapshot().metrics().registry().gather()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn counts_each_call_once_for_a_policy_and_keeps_counts_across_reloads() {
    let policies = [
        "name = 'roomy', match = { user = 'ann' }, limits = ['9/h']",
        "name = 'tight', match = { user = 'ann' }, limits = ['2/m', '2/h']",
        "name = 'trial', match = { user = 'ann' }, mode = 'shadow', limits = ['1/h']",
        "name = 'unlimited', match = { user = 'vip' }, limits = []",
    ];
    let limiter = limiter(&policies);
    for user in ["ann", "ann", "ann", "bob", "vip"] {
        ask(&limiter, request(&[("user", user)])).await;
    }
    limiter.set_rules(rules(&policies[1..], ""));
    let calls = [r#"door="check",outcome="allowed"} 4"#, r#"door="check",outcome="denied"} 1"#];
    assert_eq!(scrape(&limiter, r#"quotaline_calls_total{domain="api","#), calls);
    assert_eq!(scrape(&limiter, "quotaline_unmatched_calls_total"), [r#"{domain="api"} 1"#]);
    let by_policy = [
        r#"outcome="allowed",policy="tight"} 2"#,
        r#"outcome="allowed",policy="trial"} 1"#,
        r#"outcome="denied",policy="tight"} 1"#,
        r#"outcome="shadow_denied",policy="trial"} 2"#,
    ];
    assert_eq!(scrape(&limiter, r#"quotaline_policy_calls_total{domain="api","#), by_policy);
}

#[tokio::test(start_paused = true)]
async fn series_are_bounded_whatever_the_rules() {
    let policy =
        |number| format!("name = 'p{number:04}', match = {{ user = 'u{number}' }}, limits = ['1/h']");
    let policies: Vec<_> = (0..2500).map(policy).collect();
    let policies: Vec<_> = policies.iter().map(String::as_str).collect();
    let limiter = limiter(&policies);
    ask(&limiter, request(&[("user", "u2499")])).await;
    let other = r#"{domain="api",outcome="allowed",policy="(other)"} 1"#;
    assert_eq!(scrape(&limiter, "quotaline_policy_calls_total"), [other]);
    assert!(page(&limiter).lines().count() < 6000);

    let domains: String = (0..1000).map(|number| format!("[domain.d{number}]\n")).collect();
    limiter.set_rules(rules(&policies[..1], &domains));
    ask(&limiter, request(&[("user", "u0")])).await;
    let other = r#"{domain="(other)",door="check",outcome="allowed"} 1"#;
    assert_eq!(scrape(&limiter, "quotaline_calls_total"), [other]);
    assert!(page(&limiter).lines().count() < 6000);
}
