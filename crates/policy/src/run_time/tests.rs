use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::{Attribute, Call, Descriptor, NamedCost, Protocol, load};

/// `lines` are split by `; `.
fn table(name: &str, lines: &str) -> String {
    format!("[[policy]]\ndomain = 'api'\nname = '{name}'\n{}\n", lines.replace("; ", "\n"))
}

fn policy(name: &str, lines: &str) -> PolicyDef {
    parse_run_time(Source::new("put", table(name, lines))).unwrap().remove(0)
}

fn put(name: &str, lines: &str) -> [Change; 1] {
    [Change::put(policy(name, lines))]
}

fn files(text: &str) -> Rules {
    load(None, &[Source::new("rules", text)]).unwrap().rules
}

fn attributes(call: &str) -> Vec<Attribute<'_>> {
    call.split(' ')
        .filter_map(|it| it.split_once('='))
        .map(|(key, value)| Attribute::new(key, value))
        .collect()
}

/// Each charge's policy and capacity, and the counters.
fn charges(rules: &LayeredRules, call: &str) -> (String, Vec<quotaline_core::CounterKey>) {
    let descriptors = [Descriptor { entries: attributes(call).into_iter().collect(), ..Default::default() }];
    let cost = quotaline_core::Amount::ONE;
    let call = Call::Descriptors { descriptors: &descriptors, cost, protocol: Protocol::Envoy };
    let plan = rules.in_force().domain(b"api").unwrap().plan(&call).unwrap();
    let shown = plan.charges.iter().zip(&plan.origins).map(|(charge, origin)| {
        format!("{} {}", String::from_utf8_lossy(&origin.label.policy), charge.limit.capacity().get())
    });
    (Vec::from_iter(shown).join(", "), plan.charges.iter().map(|charge| charge.key).collect())
}

#[test]
fn a_policy_replaces_the_files_until_it_is_deleted() {
    let file = |limit| files(&table("base", &format!("per = ['t']; limits = ['{limit}/m']")));
    let before = LayeredRules::new(file(100));
    let raised = before.changed(&put("base", "per = ['t']; limits = ['150/m']")).with_files(file(110));
    assert_eq!(charges(&raised, "t=a"), ("base 150".into(), charges(&before, "t=a").1));
    assert_eq!(charges(&raised.changed(&[Change::delete("api", "base")]), "t=a").0, "base 110");
}

#[test]
fn a_policy_that_no_longer_fits_is_set_aside_until_it_does() {
    let file = |name| files(&table(name, "limits = ['100/m']"));
    let tenant = put("acme", "overrides = 'base'; match.t = 'a'; limits = ['150/m']");
    let orphaned = LayeredRules::new(file("base")).changed(&tenant).with_files(file("renamed"));
    assert_eq!(charges(&orphaned, "t=a").0, "renamed 100");
    assert!(orphaned.problem("api", "acme").unwrap().to_string().starts_with("put:4: overrides: "));
    assert!(orphaned.check(&put("other", "limits = ['1/s']")).unwrap().is_empty());
    assert_eq!(charges(&orphaned.with_files(file("base")), "t=a").0, "acme 150");
}

#[test]
fn a_check_names_what_would_not_fit() {
    let file = table("base", "limits = ['9/m']")
        + &table("pro", "overrides = 'base'; match.p = '1'; mode = 'enforce'; limits = []");
    let rules = LayeredRules::new(files(&file))
        .changed(&put("mid", "limits = ['1/s']"))
        .changed(&put("leaf", "overrides = 'mid'; match.t = 'a'; limits = []"));
    for (change, expected) in [
        (put("x", "overrides = 'bas'; limits = []"), "did you mean `base`?"),
        (put("x", "match.t.regex = '('; limits = []"), "put:4: t: "),
        (put("base", "overrides = 'pro'; limits = []"), "go in a circle"),
        (put("base", "mode = 'shadow'; limits = []"), "cannot be enforced"),
        ([Change::delete("api", "mid")], "`leaf` would no longer fit"),
    ] {
        let found = rules.check(&change).unwrap_err().to_string();
        assert!(found.contains(expected), "{found}");
    }
    let warnings =
        rules.check(&put("x", "overrides = 'mid'; match.t = 'a'; rank = -1; limits = []")).unwrap();
    assert!(warnings[0].message.contains("`x` can never apply"), "{warnings:?}");
}

#[test]
fn text_holds_policies_alone() {
    let parse = |text: &str| parse_run_time(Source::new("put", text)).map_err(|it| it.to_string());
    assert_eq!(parse("domain = 'api'\nname = 'bare'\nlimits = []").unwrap()[0].name, "bare");
    let one = table("a", "limits = []");
    assert!(parse(&one.repeat(2)).unwrap_err().starts_with("put:7: name: the policy `a` is given twice"));
    assert!(parse(&format!("{one}[domain.api]")).unwrap_err().contains("only policies"));
    assert!(parse("").unwrap_err().contains("no `name`"));
}

#[test]
fn an_override_of_an_envoy_rule_keeps_its_counters() {
    let yaml = "domain: api\ndescriptors:\n- {key: t, rate_limit: {unit: minute, requests_per_unit: 100}}";
    let before = LayeredRules::new(files(yaml));
    let after = before.changed(&put("acme", "overrides = 't'; match.t = 'a'; limits = ['150/m']"));
    assert_eq!(charges(&after, "t=a"), ("acme 150".into(), charges(&before, "t=a").1));
    assert_eq!(charges(&after, "t=b").0, "t 100");
    let all = after.changed(&put("t", "limits = ['120/m']"));
    assert_eq!([charges(&all, "t=a").0, charges(&all, "t=b").0], ["acme 150", "t 120"]);
    for (lines, expected) in
        [("limits = []", "overrides a rule"), ("overrides = 't'; limits = []; per = []", "no `per`")]
    {
        assert!(before.check(&put("x", lines)).unwrap_err().to_string().contains(expected), "{lines}");
    }
}

#[test]
fn a_printed_policy_reads_back_the_same() {
    let text = r#"[[policy]]
domain = "api"
name = "all"
overrides = "base"
rank = -2
match = { a = ["x*", { exact = "y*" }, { prefix = "p" }], "b c" = { cidr = "::1" }, d = { present = false } }
per = ["a", "b c"]
limits = ["5/90s", { rate = "1/3month", algorithm = "fixed-window", time_zone = "Europe/Berlin" }, { rate = "0.5/1s", algorithm = "token-bucket", burst = 30, warm_up = "4s", adaptive = { floor = "7%", target_latency = "500ms" }, reserve = { high = "20%" } }, { in_flight = 10, ttl = "30s" }]
scope = "local"
mode = "shadow"
cost_key = "tokens"
charge_denied = true
resettable = true
on_store_failure = "split"
"#;
    assert_eq!(parse_run_time(Source::new("put", text)).unwrap()[0].to_toml(), text);
}

const NAMES: &[&str] = &["a", "b", "c", "d", "e", "f", "g", "h", "i", "j"];

fn change() -> impl Strategy<Value = Change> {
    const MATCHES: &[&str] =
        &["", "match.x = '1'", "match.x = '2'", "match.y = '1*'", "match.path = '/p/{x}'", "match.z = '1'"];
    const PARENTS: &[&str] = &["", "", "a", "a", "a", "a", "b", "c", "e"];
    const OUTCOMES: &[&str] = &[
        "limits = ['2/h']",
        "limits = ['3/h']; rank = 1",
        "limits = ['3/h']; resettable = true",
        "limits = ['4/h']; per = ['x']",
        "limits = ['5/h']; per = ['route']",
        "limits = ['6/h']; mode = 'shadow'",
        "limits = ['7/h']; mode = 'enforce'",
        "limits = ['8/h']; cost_key = 'k'; on_store_failure = 'split'",
        "action = 'deny'; rank = -1",
    ];
    let put = (select(NAMES), select(MATCHES), select(PARENTS), select(OUTCOMES)).prop_map(
        |(name, conditions, parent, outcome)| {
            let parent = if parent.is_empty() { String::new() } else { format!("overrides = '{parent}'") };
            Change::put(policy(name, &format!("{conditions}; {parent}; {outcome}")))
        },
    );
    prop_oneof![2 => put, 1 => select(NAMES).prop_map(|name| Change::delete("api", name))]
}

/// All that a caller can see. Indexes are left out, as they depend on the order of changes.
fn behaviour(rules: &Rules) -> Vec<String> {
    let domain = rules.domain(b"api").unwrap();
    let names: BTreeMap<_, _> = domain.policies().collect();
    let costs = [NamedCost { name: b"k", amount: quotaline_core::Amount::ONE }];
    let calls = ["", "x=1", "x=2 y=11", "x=1 x=2 z=1", "path=/p/1", "path=/p/2 y=1 z=1"];
    let plans =
        calls.iter().flat_map(|call| [(call, &costs[..0]), (call, &costs[..])]).map(|(call, costs)| {
            let call =
                Call::Attributes { attributes: &attributes(call), cost: quotaline_core::Amount::ONE, costs };
            let seen = domain.plan(&call).map(|plan| {
                let actions = plan.action.iter().chain(&plan.shadow_actions).map(|it| it.label);
                let labels = plan.origins.iter().map(|it| it.label).chain(actions);
                let labels: Vec<_> = labels
                    .map(|it| (names[&it.policy_index], &it.header_name, it.shadow, it.resettable))
                    .collect();
                (plan.charges, labels, plan.missing_attributes, plan.matched)
            });
            format!("{seen:?}")
        });
    plans.chain([format!("{} {}", rules.uses_split(), domain.policy_count())]).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_changes_equal_compiling_from_scratch(changes in vec(change(), 40)) {
        let in_files = [
            table("a", "limits = ['1/h']"),
            table("b", "overrides = 'a'; match.y = '1*'; mode = 'enforce'; limits = ['9/h']"),
        ].concat();
        let start = LayeredRules::new(files(&in_files));
        let (mut rules, mut policies) = (start.clone(), BTreeMap::new());
        for change in changes {
            match &change {
                Change::Put(policy) => policies.insert(policy.name.clone(), PolicyDef::clone(policy)),
                Change::Delete { name, .. } => policies.remove(name),
            };
            rules = rules.changed(&[change]);
            let aside = |it: &LayeredRules| Vec::from_iter(it.set_aside().map(|it| it.0.name.clone()));
            prop_assert_eq!(aside(&rules), aside(&start.with_run_time(policies.values().cloned())));

            let mut problems = Problems::default();
            let mut all = crate::parse(None, &[Source::new("rules", &in_files)], &mut problems);
            all.policies.extend(policies.values().filter(|it| rules.problem("api", &it.name).is_none()).cloned());
            let from_scratch = crate::compile(&all, &mut problems);
            prop_assert!(!problems.has_errors(), "{}", problems);
            prop_assert_eq!(behaviour(rules.in_force()), behaviour(&from_scratch));
        }
    }
}
