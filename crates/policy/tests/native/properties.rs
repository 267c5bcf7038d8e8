//! Random rules against a naive model, against themselves in another order, and against their shadows.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use quotaline_core::Time;
use quotaline_policy::{Attribute, Call, Plan, Source, load};
use regex::Regex;

use crate::support::{Api, Counters, outcome, toml};

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn text_of(parts: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(parts), 0..=most).prop_map(|parts| parts.concat())
}

fn wildcard_as_regex(text: &str) -> String {
    let any_runs = Regex::new(r"\*\*+").unwrap().replace_all(text, "%");
    format!("^{}$", any_runs.replace('*', "[^/]*").replace('%', ".*").replace("{id}", "([^/]+)"))
}

/// A pattern in TOML, and a regex that means the same for the values of `call`.
fn pattern() -> impl Strategy<Value = (String, String)> {
    const REGEX_PARTS: &[&str] =
        &["a", "b", "/", "(ab|b/)", "(a|)", "a?", "(ba)+", "[ab]", "(?i:A)", ".", "^", "$"];
    const OTHERS: &[(&str, &str)] = &[
        ("{ present = true }", "."),
        ("{ present = false }", "^$|ABSENT"),
        ("{ cidr = '10.0.0.0/8' }", r"^10\."),
        ("{ cidr = '10.1.0.0/16' }", r"^10\.1\."),
        ("{ cidr = '::1' }", "^::1$"),
    ];
    prop_oneof![
        3 => text_of(&["a", "b", "/", "a", "*", "**"], 4).prop_map(|it| (format!("'{it}'"), wildcard_as_regex(&it))),
        1 => text_of(&["a", "b", "/"], 3).prop_map(|it| (format!("{{ prefix = '{it}' }}"), format!("^{it}"))),
        2 => text_of(REGEX_PARTS, 4).prop_map(|it| (format!("{{ regex = '{it}' }}"), it)),
        1 => select(OTHERS).prop_map(|(toml, regex)| (toml.to_owned(), regex.to_owned())),
    ]
}

type Conditions = std::collections::BTreeMap<&'static str, Vec<(String, String)>>;
type Attributes = Vec<(&'static str, String)>;

fn conditions() -> impl Strategy<Value = Conditions> {
    btree_map(
        select(&["x", "y", "z"][..]),
        prop_oneof![9 => vec(pattern(), 1..3), 1 => vec(pattern(), 9..12)],
        0..3,
    )
}

fn call() -> impl Strategy<Value = Attributes> {
    let address = select(&["10.1.0.1", "10.2.0.1", "11.0.0.1", "::1"][..]).prop_map(str::to_owned);
    let value = prop_oneof![5 => text_of(&["a", "b", "/", "a", "A"], 4), 1 => address];
    vec((select(&["x", "y", "z"][..]), value), 0..5)
}

fn match_lines(conditions: &Conditions) -> String {
    let list = |patterns: &[(String, String)]| Vec::from_iter(patterns.iter().map(|it| &*it.0)).join(", ");
    conditions.iter().map(|(key, patterns)| format!("match.{key} = [{}]; ", list(patterns))).collect()
}

fn plan<'d>(api: &'d Api, call: &Attributes) -> Plan<'d> {
    let attributes: Vec<_> = call.iter().map(|(key, value)| Attribute::new(*key, value)).collect();
    api.domain().plan(&Call::new(&attributes)).unwrap()
}

/// Tables of policies, each with whether it is a shadow.
fn rules() -> impl Strategy<Value = Vec<(String, bool)>> {
    const OUTCOMES: &[&str] = &[
        "limits = ['2/h']",
        "limits = ['3/h', '1/d']",
        "limits = ['1/h']; per = ['x']",
        "limits = ['2/h']; per = ['y', 'x']",
        "limits = ['0/h']; per = ['z']",
        "limits = []",
    ];
    let outcome =
        prop_oneof![9 => select(OUTCOMES), 1 => select(&["action = 'deny'", "action = 'exempt'"][..])];
    vec((conditions(), outcome, 0..8usize, 0..2, prop::bool::weighted(0.25)), 1..14).prop_map(|policies| {
        let mut tables: Vec<(String, bool)> = Vec::new();
        for (id, (conditions, outcome, parent, rank, shadow)) in policies.into_iter().enumerate() {
            let mut lines = format!("{}{outcome}; rank = {rank}", match_lines(&conditions));
            lines.extend((parent < id).then(|| format!("; overrides = 'p{parent}'")));
            lines.extend(shadow.then_some("; mode = 'shadow'"));
            let shadow = shadow || tables.get(parent).is_some_and(|it| it.1);
            tables.push((toml(&[(&format!("p{id}"), &lines)]), shadow));
        }
        tables
    })
}

fn joined<'a>(tables: impl IntoIterator<Item = &'a (String, bool)>) -> String {
    tables.into_iter().map(|it| it.0.as_str()).chain(["[domain.api]\n"]).collect()
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn the_index_finds_what_a_naive_scan_does(policies in vec(conditions(), 1..40), calls in vec(call(), 30)) {
        let table = |(id, it)| toml(&[(&format!("{id:02}"), &(match_lines(it) + "limits = ['1/s']"))]);
        let api = Api::from_text(&policies.iter().enumerate().map(table).collect::<String>());
        let compile = |(key, patterns): (&&'static str, &Vec<(String, String)>)| {
            (*key, Regex::new(&Vec::from_iter(patterns.iter().map(|it| &*it.1)).join("|")).unwrap())
        };
        let model: Vec<Vec<_>> = policies.iter().map(|it| it.iter().map(compile).collect()).collect();
        for call in &calls {
            let holds = |(key, regex): &(&str, Regex)| {
                let mut values = call.iter().filter(|it| it.0 == *key).peekable();
                let absent = values.peek().is_none() && regex.as_str().contains("ABSENT");
                absent || values.any(|it| regex.is_match(&it.1))
            };
            let expected = (0..model.len()).filter(|id| model[*id].iter().all(holds)).map(|id| format!("{id:02}"));
            prop_assert_eq!(outcome(&plan(&api, call)), Vec::from_iter(expected).join(" "), "{:?}", call);
        }
    }

    #[test]
    fn shuffling_policies_and_files_changes_no_plan(
        (tables, shuffled) in rules().prop_flat_map(|it| (Just(it.clone()), Just(it).prop_shuffle())),
        per_file in 1..5usize,
        calls in vec(call(), 30),
    ) {
        let file = |tables: &[(String, bool)]| Source::new("f.toml", String::from_iter(tables.iter().map(|it| &*it.0)));
        let files: Vec<_> = shuffled.chunks(per_file).map(file).collect();
        let (one, other) = (Api::from_text(&joined(&tables)), Api(load(None, &files).unwrap().rules));
        for call in &calls {
            prop_assert_eq!(plan(&one, call), plan(&other, call));
        }
    }

    #[test]
    fn shadow_policies_change_no_enforced_answer(tables in rules(), calls in vec(call(), 20)) {
        let answers = |api: Api| {
            let mut counters = Counters::default();
            let answer = |call| {
                let plan = plan(&api, call);
                let verdict = counters.decide(&plan.charges, Time::from_micros(1));
                let enforced = plan.origins.iter().zip(verdict.standings).filter(|it| !it.0.label.shadow);
                let standings: Vec<_> = enforced.map(|it| (it.0.label.header_name.clone(), it.1)).collect();
                (plan.action.map(|it| it.action), verdict.allowed, verdict.retry_after, standings)
            };
            calls.iter().cycle().take(60).map(answer).collect::<Vec<_>>()
        };
        let without = Api::from_text(&joined(tables.iter().filter(|it| !it.1)));
        prop_assert_eq!(answers(Api::from_text(&joined(&tables))), answers(without));
    }
}

proptest! {
    #![proptest_config(config(400))]

    #[test]
    fn a_wildcard_means_what_its_regex_does(
        head in text_of(&["a", "b", "/a", "*", "**"], 5),
        tail in text_of(&["/a", "/*", "/**", "/*b"], 2),
        paths in vec(text_of(&["a", "b", "/a", "/b", "/a"], 7), 60),
    ) {
        let text = format!("{head}/{{id}}{tail}");
        let api = Api::new(&[("p", &format!("match.path = '{text}'; limits = ['1/s']"))]);
        let regex = Regex::new(&wildcard_as_regex(&text)).unwrap();
        for path in paths {
            prop_assert_eq!(api.outcome(&format!("path={path}")) == "p", regex.is_match(&path), "{}", path);
        }
    }
}
