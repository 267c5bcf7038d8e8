//! Envoy's descriptors in a domain of native policies.

use quotaline_core::{Amount, Effect};
use quotaline_policy::{Attribute, Call, CallError, Descriptor, Plan, Protocol};

use crate::support::{Api, attributes, outcome};

fn descriptor(entries: &str, hits: Option<u64>) -> Descriptor<'_> {
    Descriptor { entries: attributes(entries).into(), hits: hits.map(Amount::new), ..Descriptor::default() }
}

fn plan<'d>(api: &'d Api, descriptors: &[Descriptor]) -> Result<Plan<'d>, CallError> {
    api.domain().plan(&Call::Descriptors { descriptors, cost: Amount::ONE, protocol: Protocol::Envoy })
}

fn amounts(plan: &Plan) -> Vec<(u64, Effect)> {
    plan.charges.iter().map(|charge| (charge.amount.get(), charge.effect)).collect()
}

#[test]
fn a_repeated_key_is_charged_for_each_value_but_a_counter_once() {
    let api = Api::new(&[
        ("site", "limits = ['9/h']"),
        ("user", "per = ['user']; limits = ['1/h']"),
        ("vip", "overrides = 'user'; match = { user = 'ann' }; limits = ['5/h']"),
    ]);
    let plan = plan(&api, &["user=ann", "user=bob", "user=ann x=y"].map(|it| descriptor(it, None))).unwrap();
    assert_eq!(outcome(&plan), "site vip user");
    assert_eq!(plan.charges[2].key, api.keys("user=bob")[1]);
    let statuses = plan.origins.iter().map(|it| [0, 1, 2].map(|index| it.descriptors.contains(index)));
    assert_eq!(Vec::from_iter(statuses), [[true; 3], [true, false, true], [false, true, false]]);
}

#[test]
fn a_descriptors_hits_go_to_the_policies_that_use_it() {
    let api = Api::new(&[
        ("a", "match = { kind = 'a' }; limits = ['9/h']"),
        ("b", "match = { kind = 'b' }; limits = ['9/h']"),
        ("c", "per = ['user']; limits = ['9/h']"),
        ("site", "limits = ['9/h']"),
    ]);
    let refund = Descriptor { refund: true, ..descriptor("user=ann", Some(7)) };
    let plan = plan(&api, &[descriptor("kind=a", Some(5)), descriptor("kind=b", None), refund]).unwrap();
    assert_eq!(
        amounts(&plan),
        [(5, Effect::Take), (1, Effect::Take), (7, Effect::Refund), (5, Effect::Take)]
    );
}

#[test]
fn a_reported_cost_is_incurred_and_is_no_second_request() {
    let api = Api::new(&[
        ("calls", "per = ['user']; limits = ['9/h']"),
        ("strict", "per = ['user']; limits = ['9/h']; cost_key = 'tokens'; charge_denied = false"),
        ("tokens", "per = ['user']; limits = ['9/h']; cost_key = 'tokens'"),
    ]);
    let before = plan(&api, &[descriptor("user=ann", None)]).unwrap();
    assert_eq!(amounts(&before), [(1, Effect::Take), (0, Effect::Take), (0, Effect::Incurred)]);
    let after = plan(&api, &[descriptor("user=ann cost_key=tokens", Some(500))]).unwrap();
    assert_eq!(amounts(&after), [(0, Effect::Take), (500, Effect::Take), (500, Effect::Incurred)]);

    let misspelt = descriptor("cost_key=token", Some(500));
    assert!(matches!(plan(&api, std::slice::from_ref(&misspelt)), Err(CallError::UnknownCost { .. })));
    assert_eq!(plan(&api, &[descriptor("user=ann", None), misspelt]).unwrap().charges, before.charges);
}

#[test]
fn no_header_value_is_an_error_or_shares_a_counter() {
    let api = Api::new(&[("p", "per = ['user']; limits = ['1/h']")]);
    let long = vec![b'x'; 2_000_000];
    let values: [&[u8]; 9] = [b"", b"\xff", b"\xfe", b"\0", b"{a}", b"a:b", b"a_b", &long, &long[1..]];
    let keys = values.map(|value| {
        let entries = vec![Attribute::new("user", value)].into();
        plan(&api, &[Descriptor { entries, ..Descriptor::default() }]).unwrap().charges[0].key
    });
    assert_eq!(std::collections::HashSet::from(keys).len(), values.len());
}

#[test]
fn too_many_combinations_are_refused_unless_they_are_a_shadows() {
    let entries: Vec<_> = (0..200).map(|value| format!("a={value} b={value} c={value}")).collect();
    let descriptors: Vec<_> = entries.iter().map(|it| descriptor(it, None)).collect();
    for limits in ["['1/h']", "[]"] {
        let lines = format!("per = ['a', 'b', 'c']; limits = {limits}");
        assert_eq!(plan(&Api::new(&[("p", &lines)]), &descriptors), Err(CallError::TooManyCharges));
        let api = Api::new(&[("p", &(lines + "; mode = 'shadow'")), ("q", "limits = ['1/h']")]);
        assert!(outcome(&plan(&api, &descriptors).unwrap()).starts_with('q'));
    }
}
