//! Overrides, actions and shadow mode.

use quotaline_core::{OnStoreFailure, Role, Scope};
use quotaline_policy::{Layer, Problems, Source, compile, parse};

use crate::support::{Api, Counters, toml};

const BASE: (&str, &str) = ("base", "per = ['user']; limits = ['100/h']");

fn over(parent: &str, conditions: &str) -> String {
    format!("overrides = '{parent}'; limits = ['150/h']; match = {{ {conditions} }}")
}

#[test]
fn a_new_limit_or_a_new_override_keeps_the_usage() {
    let raised = Api::new(&[("base", "per = ['user']; limits = ['150/h']")]);
    for after in [raised, Api::new(&[BASE, ("pro", &over("base", "user = 'ann'"))])] {
        let mut counters = Counters::default();
        assert_eq!(counters.admitted(&Api::new(&[BASE]).plan("user=ann")), 100);
        assert_eq!(counters.admitted(&after.plan("user=ann")), 50);
    }
}

#[test]
fn a_chain_narrows_step_by_step_and_inherits() {
    let api = Api::new(&[
        ("base", "per = ['user']; limits = ['1/h']; scope = 'local'; on_store_failure = 'deny'"),
        ("service", &over("base", "service = 's'")),
        ("route", &(over("service", "path = '/r'") + "; per = ['org']")),
        ("free", "overrides = 'route'; match = { org = 'us' }; limits = []"),
    ]);
    api.assert_outcomes(&[
        ("path=/r", "base"),
        ("service=s", "service"),
        ("service=s path=/r", "route"),
        ("service=s path=/r org=us", ""),
    ]);
    let plan = api.plan("service=s path=/r org=o");
    assert_eq!(
        (plan.charges[0].scope, plan.charges[0].on_store_failure),
        (Scope::Local, OnStoreFailure::Deny)
    );
    assert!(plan.missing_attributes.is_empty());
    assert_ne!(api.keys("service=s path=/r org=x user=x"), api.keys("service=s user=x"));
}

#[test]
fn an_override_shares_the_counter_of_its_parents_route() {
    let base = ("base", "match = { path = '/a/**' }; per = ['route']; limits = ['1/h']");
    let api = Api::new(&[base, ("narrow", &over("base", "path = '/a/b'"))]);
    assert_eq!(api.keys("path=/a/b"), api.keys("path=/a/c"));
}

#[test]
fn rivals_win_in_the_documented_order() {
    let strongest_first = [
        ("z-rank", over("base", "path = { present = true }") + "; rank = 1"),
        ("y-more", over("base", "path = { regex = 'a' }, ip = { present = true }")),
        ("x-exact", over("base", "path = ['/a/b/c', '**']")),
        ("w-bits", over("base", "ip = { cidr = '10.0.0.0/8' }")),
        ("v-longer", over("base", "path = '/a/b/*'")),
        ("u-shorter", over("base", "path = { prefix = '/a' }")),
        ("s-name", over("base", "path = { regex = 'b' }")),
        ("t-name", over("base", "path = { regex = '^/a/b/c$' }")),
    ];
    for start in 0..strongest_first.len() {
        let rivals = strongest_first[start..].iter().map(|(name, lines)| (*name, lines.as_str()));
        let api = Api::new(&rivals.chain([BASE]).collect::<Vec<_>>());
        assert_eq!(api.outcome("path=/a/b/c ip=10.0.0.1"), strongest_first[start].0);
    }
}

#[test]
fn a_run_time_policy_beats_a_file_and_replaces_its_namesake() {
    let (more, fewer) = (over("base", "user = 'ann', plan = 'pro'"), over("base", "user = 'ann'"));
    let text = toml(&[BASE, ("file", &more), ("live", &fewer), ("base", "limits = ['7/h']")]);
    let mut problems = Problems::default();
    let mut definitions = parse(None, &[Source::new("rules.toml", text)], &mut problems);
    definitions.policies[2..].iter_mut().for_each(|policy| policy.layer = Layer::RunTime);
    let api = Api(compile(&definitions, &mut problems));
    assert!(!problems.has_errors(), "{problems}");
    assert_eq!(api.outcome("user=ann plan=pro"), "live");
    assert_eq!(Counters::default().admitted(&api.plan("user=bob")), 7);
}

#[test]
fn deny_beats_exempt_which_lifts_all_limits() {
    let api = Api::new(&[
        BASE,
        ("allow", "match = { ip = { cidr = '10.0.0.0/8' } }; action = 'exempt'"),
        ("ban", "match = { user = 'eve*' }; action = 'deny'"),
        ("pardon", "overrides = 'ban'; match = { user = 'evelyn' }; limits = []"),
    ]);
    api.assert_outcomes(&[
        ("ip=10.0.0.1", "Exempt by allow"),
        ("ip=10.0.0.1 user=eve", "Deny by ban"),
        ("user=evelyn", "base"),
    ]);
}

#[test]
fn shadow_policies_only_report() {
    let api = Api::new(&[
        BASE,
        ("ban", "action = 'deny'; mode = 'shadow'"),
        ("free", "action = 'exempt'; mode = 'shadow'"),
        ("site", "limits = ['1/h', '1/d']; mode = 'shadow'"),
        ("trial", "overrides = 'base'; limits = ['5/h']; mode = 'shadow'"),
    ]);
    assert_eq!(api.outcome("user=ann"), "base trial site site");
    let plan = api.plan("user=ann");
    let roles: Vec<_> = plan.charges.iter().map(|charge| charge.role).collect();
    assert!(
        matches!(roles[..], [Role::Required, Role::Shadow(a), Role::Shadow(b), Role::Shadow(c)] if a != b && b == c)
    );
    assert_ne!(plan.charges[0].key, plan.charges[1].key);
    assert_eq!(plan.shadow_actions.len(), 2);
    assert_eq!(Counters::default().admitted(&plan), 100);
}
