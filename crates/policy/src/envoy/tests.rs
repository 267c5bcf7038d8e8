use quotaline_core::{Amount, Effect, Group, OnStoreFailure, Role, Scope, Span};

use super::Options;
use crate::{
    Attribute, Call, CallError, Descriptor, DomainKind, LimitOverride, Plan, Problems, Protocol, Rules,
    Source, compile, describe_limit, parse,
};

fn load_with(options: Options, files: &[&str]) -> (Rules, Problems) {
    let sources: Vec<_> = files.iter().zip('a'..).map(|(text, name)| Source::new(name, *text)).collect();
    let mut problems = Problems::default();
    let mut definitions = parse(None, &sources, &mut problems);
    definitions.envoy_options = options;
    (compile(&definitions, &mut problems), problems)
}

fn problems(file: &str) -> String {
    load_with(Options::default(), &[file]).1.to_string()
}

/// The domain `d`, with these descriptors in flow style.
fn file(descriptors: &[&str]) -> String {
    descriptors.iter().fold("domain: d\ndescriptors:\n".into(), |text, it| format!("{text}- {{{it}}}\n"))
}

#[track_caller]
fn rules_with(options: Options, files: &[&str]) -> Rules {
    let (rules, problems) = load_with(options, files);
    assert!(!problems.has_errors(), "{problems}");
    rules
}

#[track_caller]
fn rules(descriptors: &[&str]) -> Rules {
    rules_with(Options::default(), &[&file(descriptors)])
}

/// From `key=value,key=value`.
fn descriptor(text: &str) -> Descriptor<'_> {
    let entries = text.split(',').filter_map(|entry| entry.split_once('='));
    Descriptor {
        entries: entries.map(|(key, value)| Attribute::new(key, value)).collect(),
        ..Default::default()
    }
}

fn plan_for<'r>(rules: &'r Rules, descriptors: &[Descriptor], cost: u64, protocol: Protocol) -> Plan<'r> {
    let call = Call::Descriptors { descriptors, cost: Amount::new(cost), protocol };
    rules.domain(b"d").unwrap().plan(&call).unwrap()
}

fn plan<'r>(rules: &'r Rules, descriptors: &[&str]) -> Plan<'r> {
    plan_for(rules, &descriptors.iter().map(|it| descriptor(it)).collect::<Vec<_>>(), 1, Protocol::Envoy)
}

fn limits(rules: &Rules, descriptor: &str) -> Vec<String> {
    plan(rules, &[descriptor]).charges.iter().map(|charge| describe_limit(&charge.limit)).collect()
}

fn matched(rules: &Rules, descriptor: &str) -> String {
    plan(rules, &[descriptor]).rules[0].map(|rule| rule.path.clone()).unwrap_or_default()
}

const HOURLY: &str = "rate_limit: {unit: hour, requests_per_unit: 5}";

#[test]
fn each_load_error_names_its_line_and_cause() {
    for (descriptor, cause) in [
        ("key: a, rate_limt: {}", "did you mean `rate_limit`?"),
        ("value: a", "has no `key`"),
        ("key: first", "is `first` too"),
        ("key: [a]", "key: expected text"),
        ("key: a, value: 1e3", "write \"1e3\""),
        ("key: a, value: 08", "write \"08\""),
        ("key: a, shadow_mode: 'true'", "expected true or false"),
        ("key: a, share_threshold: true", "needs a value with `*`"),
        ("key: a, metadata: 5", "expected a map"),
        ("key: a, descriptors: {key: b}", "expected a list"),
        ("key: a, descriptors: [b]", "expected a map"),
        ("key: a, descriptors: [~]", "has no `key`"),
        ("key: a, [b]: c", "a key must be text"),
        ("key: a, value: *nowhere", "not valid YAML"),
        ("key: a, unit: {bogus: 1}", "unknown key `bogus`"),
        ("key: a, burst: 5", "it belongs inside `rate_limit`"),
        ("key: a, rate_limit: [{unit: day}]", "expected a map"),
        ("key: a, rate_limit: {}", "has no `unit`"),
        ("key: a, rate_limit: {unit: hours}", "did you mean `hour`?"),
        ("key: a, rate_limit: {unit: day, requests_per_unit: -1}", "from 0 to 4294967295"),
        ("key: a, rate_limit: {unit: day, requests_per_unit: 4294967296}", "from 0 to 4294967295"),
        ("key: a, rate_limit: {unit: day, requests_per_unit: '5'}", "without quotes"),
        ("key: a, rate_limit: {unit: day, unlimited: true}", "unlimited rule has no unit"),
        ("key: a, rate_limit: {unit: day, replaces: [{}]}", "has no `name`"),
        ("key: a, rate_limit: {unit: day, replaces: [b]}", "expected a map"),
        ("key: a, rate_limit: {unit: day, name: b, replaces: [{name: b}]}", "replaces itself"),
        ("key: a, rate_limit: {unit: day, unit_multiplier: 0}", "out of range"),
        ("key: a, rate_limit: {unit: day, burst: 3}", "only a token bucket"),
        ("key: a, rate_limit: {unit: day, rate: 1/s}", "takes the place of"),
        ("key: a, rate_limit: {unit: day, algorithm: sliding}", "did you mean `sliding-window`?"),
        ("key: a, rate_limit: {limits: [1/s, 2/s]}", "same algorithm and period"),
        ("key: a, rate_limit: {requests_per_unit: 3, limits: [1/s]}", "has no `unit`"),
    ] {
        let (_, found) = load_with(Options::default(), &[&file(&["key: first", descriptor])]);
        let error = found.0.last().map(ToString::to_string).unwrap_or_default();
        assert!(
            found.has_errors() && error.starts_with("a:4: ") && error.contains(cause),
            "{descriptor}: {found}"
        );
    }
}

#[test]
fn what_is_ignored_gets_a_warning() {
    for (text, warning) in [
        ("domain: d\nshadow_mode: true\n", "a:2: shadow_mode: `shadow_mode` has no effect here"),
        ("domain: e\ndomain: d\n", "a:1: `domain` is given again"),
        ("domain: d\n---\ndomain: e\n", "a:3: only the first YAML document"),
    ] {
        assert_eq!(rules_with(Options::default(), &[text]).domain_names(), ["d"]);
        assert!(problems(text).starts_with(warning), "{}", problems(text));
    }
}

#[test]
fn files_as_people_save_them_read_like_clean_ones() {
    let clean = file(&[&format!("key: a, {HOURLY}")]);
    let json = r#"{"domain": "d", "descriptors": [{"key": "a", "rate_limit": {"unit": "HOUR", "requests_per_unit": 5}}]}"#;
    for text in [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("# é\n---\n{clean}---\n"),
        json.into(),
    ] {
        assert_eq!(problems(&text), "", "{text:?}");
        assert_eq!(limits(&rules_with(Options::default(), &[&text]), "a=1"), ["5/1h fixed-window"]);
    }
    assert!(problems("\u{feff}# ééé\r\ndomain: d\r\nx: 1\r\n").starts_with("a:3: x: unknown key"));
}

#[test]
fn bombs_and_deep_nesting_are_refused() {
    let laughs = (1..40).fold("domain: d\nmetadata:\n- &n0 [a, a]\n".to_owned(), |text, n| {
        format!("{text}- &n{n} [*n{0}, *n{0}]\n", n - 1)
    });
    let ladder = (1..200).fold("domain: d\nmetadata:\n- &n0 []\n".to_owned(), |text, n| {
        format!("{text}- &n{n} [*n{}]\n", n - 1)
    });
    for (text, cause) in [
        (laughs, "aliases repeat more than"),
        (ladder, "levels deep"),
        (format!("domain: d\nmetadata: {}{}", "[".repeat(200), "]".repeat(200)), "levels deep"),
        (format!("domain: d\nmetadata:\n{}", "- ".repeat(100_000)), "levels deep"),
        (format!("domain: d\nmetadata: {}", "[".repeat(100_000)), "a:2: "),
        (
            "domain: d\ndescriptors: &all [{key: a, descriptors: *all}]".into(),
            "inside the node that it names",
        ),
    ] {
        assert!(problems(&text).contains(cause), "{cause}: {}", problems(&text));
    }
    assert_eq!(problems(&file(&["value: a"; 5000])).lines().count(), 100);
}

#[test]
fn a_domain_is_defined_once_unless_files_are_merged() {
    let [a, b] = ["a", "b"].map(|key| file(&[&format!("key: {key}, {HOURLY}")]));
    let merged = Options { merge_domains: true, ..Options::default() };
    assert!(
        load_with(Options::default(), &[&a, &b])
            .1
            .to_string()
            .starts_with("b:1: domain: the domain `d` is defined twice, first at a:1")
    );
    assert_eq!(plan(&rules_with(merged, &[&a, &b]), &["a=1", "b=1"]).charges.len(), 2);
    assert!(load_with(merged, &[&a, &a]).1.to_string().starts_with("b:3: "));

    let native = "[[policy]]\ndomain = \"d\"\nname = \"p\"\nlimits = []\n";
    assert!(load_with(merged, &[&a, native]).1.to_string().contains("a domain has one format"));
    let gated = rules_with(merged, &[&a, "[domain.d]\nenvoy_headers = true\n"]);
    assert!(gated.domain(b"d").unwrap().settings().envoy_headers);
    assert_eq!(plan(&gated, &["a=1"]).charges.len(), 1);
}

#[test]
fn values_do_not_collide_through_underscores() {
    let descriptors = ["key: user", "key: user_id", "key: user_tier, value: 'g*'", "key: lone, value: a_b"];
    let descriptors = descriptors.map(|it| format!("{it}, {HOURLY}"));
    let rules = rules(&descriptors.each_ref().map(String::as_str));
    assert_eq!(matched(&rules, "user=id"), "d.user");
    assert_eq!(matched(&rules, "user=tier_gold"), "d.user");
    assert_eq!(matched(&rules, "user_tier=gold"), "d.user_tier_g*");
    // With no node for its own key, an entry matches as it does in envoyproxy/ratelimit.
    assert_eq!(matched(&rules, "lone_a=b"), "d.lone_a_b");
    let charges = plan(&rules, &["user=id_7", "user_id=7"]).charges;
    assert_ne!(charges[0].key, charges[1].key);
}

#[test]
fn a_star_works_in_a_key() {
    let rules = rules(&[
        &format!("key: 'x-*', share_threshold: true, {HOURLY}"),
        &format!("key: '*id', value: '7', {HOURLY}"),
    ]);
    assert_eq!([matched(&rules, "uid=7"), matched(&rules, "uid=8")], ["d.*id_7", ""]);
    let charges = plan(&rules, &["x-a=1", "x-a=2", "x-b=1"]).charges;
    assert!(charges[0].key == charges[1].key && charges[0].key != charges[2].key);
}

#[test]
fn ten_thousand_wildcards_keep_their_order() {
    let pattern = |n: usize| [format!("/t{n}/*"), format!("*.e{n}"), format!("/x/*/m{n}/*")][n % 3].clone();
    let descriptors: Vec<_> =
        (0..10_000).map(|n| format!("key: p, value: '{}', {HOURLY}", pattern(n))).collect();
    let rules = rules(&descriptors.iter().map(String::as_str).collect::<Vec<_>>());
    for (path, want) in [("/t9999/a", 9999), ("/t9999/a.e4", 4), ("/t3/a.e4", 3), ("/x/a/m9998/m5/.e7", 5)] {
        assert_eq!(matched(&rules, &format!("p={path}")), format!("d.p_{}", pattern(want)));
    }
    assert_eq!(matched(&rules, "p=/t1/a"), "");
}

#[test]
fn our_keys_give_other_algorithms_and_periods() {
    for (keys, want) in [
        ("unit: week, requests_per_unit: 5", &["5/7d fixed-window"][..]),
        ("unit: month, requests_per_unit: 5", &["5/30d fixed-window"]),
        ("unit: year, requests_per_unit: 5", &["5/365d fixed-window"]),
        ("unit: minute, unit_multiplier: 5, requests_per_unit: 9", &["9/5m fixed-window"]),
        ("unit: minute, requests_per_unit: 9, algorithm: sliding_window", &["9/1m sliding-window"]),
        (
            "unit: second, requests_per_unit: 9, algorithm: token-bucket, burst: 30",
            &["9/1s token-bucket, burst 30"],
        ),
        ("unit: month, requests_per_unit: 5, time_zone: Asia/Tokyo", &["5/1month fixed-window, Asia/Tokyo"]),
        ("rate: 7/250ms", &["7/250ms sliding-window"]),
        (
            "unit: day, requests_per_unit: 99, limits: [2/s, {unit: hour, requests_per_unit: 9}]",
            &["99/1d fixed-window", "2/1s sliding-window", "9/1h fixed-window"],
        ),
    ] {
        assert_eq!(limits(&rules(&[&format!("key: a, rate_limit: {{{keys}}}")]), "a=1"), want);
    }
}

#[test]
fn calendar_months_apply_to_rules_and_overrides_alike() {
    let text = file(&["key: a, rate_limit: {unit: month, requests_per_unit: 5}"]);
    let rules = rules_with(Options { calendar_months: true, ..Options::default() }, &[&text]);
    let limit = Some(LimitOverride { requests: Amount::new(9), period: Span::DAY * 30 });
    let plan =
        plan_for(&rules, &[descriptor("a=1"), Descriptor { limit, ..descriptor("a=1") }], 1, Protocol::Envoy);
    assert_eq!(describe_limit(&plan.charges[1].limit), "9/1month fixed-window, UTC");
    assert_eq!(plan.charges[0].key, plan.charges[1].key);
}

#[test]
fn a_rule_takes_its_fallback_from_its_file_unless_it_has_one() {
    let descriptors = file(&[
        "key: a, rate_limit: {rate: 1/s}",
        "key: b, rate_limit: {rate: 1/s, scope: local, on_store_failure: allow}",
    ]);
    let rules = rules_with(Options::default(), &[&format!("on_store_failure: deny\n{descriptors}")]);
    let got: Vec<_> =
        plan(&rules, &["a=1", "b=1"]).charges.iter().map(|it| (it.scope, it.on_store_failure)).collect();
    assert_eq!(got, [(Scope::Shared, OnStoreFailure::Deny), (Scope::Local, OnStoreFailure::Allow)]);
}

#[test]
fn only_an_explicit_cost_from_envoy_is_recorded_when_denied() {
    let rules = rules(&[
        "key: usual, rate_limit: {rate: 9/s}",
        "key: never, rate_limit: {rate: 9/s, charge_denied: false}",
        "key: always, rate_limit: {rate: 9/s, charge_denied: true}",
    ]);
    for (entry, hits, cost, protocol, want) in [
        ("usual=", None, 1, Protocol::Envoy, Effect::Take),
        ("usual=", None, 2, Protocol::Envoy, Effect::Incurred),
        ("usual=", Some(Amount::ONE), 1, Protocol::Envoy, Effect::Incurred),
        ("usual=", Some(Amount::ONE), 2, Protocol::Quotaline, Effect::Take),
        ("never=", Some(Amount::ONE), 2, Protocol::Envoy, Effect::Take),
        ("always=", None, 1, Protocol::Envoy, Effect::Incurred),
    ] {
        let plan = plan_for(&rules, &[Descriptor { hits, ..descriptor(entry) }], cost, protocol);
        assert_eq!(plan.charges[0].effect, want, "{entry} {hits:?} {cost} {protocol:?}");
    }
    let attributes = [Attribute::new("usual", "")];
    assert_eq!(rules.domain(b"d").unwrap().plan(&Call::new(&attributes)), Err(CallError::NeedsDescriptors));
}

#[test]
fn all_limits_of_a_quota_stand_or_fall_together() {
    let text = file(&["key: a, rate_limit: {limits: [1/s, 9/h]}"]);
    let rules = rules_with(Options { all_quotas: true, ..Options::default() }, &[&text]);
    let roles: Vec<_> = plan(&rules, &["a=1", "b=1", "a=2"]).charges.iter().map(|it| it.role).collect();
    assert_eq!(roles, [0, 0, 2, 2].map(|group| Role::Alternative(Group(group))));
}

#[test]
fn statistics_name_the_values_that_the_rules_ask_for() {
    let rules = rules(&[
        &format!("key: a, value_to_metric: true, descriptors: [{{key: b, value: 'x*', {HOURLY}}}]"),
        &format!(
            "key: c, value: 'p*', share_threshold: true, descriptors: [{{key: e, detailed_metric: true, {HOURLY}}}]"
        ),
    ]);
    let DomainKind::Envoy(domain) = rules.domain(b"d").unwrap().kind() else { panic!("not Envoy's format") };
    for (entries, want) in [("a=1,b=xy", "d.a_1.b_x*"), ("c=pq,e=2", "d.c_p*.e_2")] {
        let rule = plan(&rules, &[entries]).rules[0].filter(|rule| rule.names_values).unwrap();
        assert_eq!(&*domain.name_with_values(rule, &descriptor(entries)), want.as_bytes());
    }
}
