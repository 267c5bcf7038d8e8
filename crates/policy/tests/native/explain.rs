use quotaline_core::Amount;
use quotaline_policy::{Call, Descriptor, Protocol, Source, load};

use crate::support::{Api, attributes};

fn api() -> Api {
    Api::new(&[
        ("ban", "match = { user = 'eve' }; action = 'deny'"),
        ("base", "per = ['org', 'user']; limits = ['10/s']"),
        ("beta", "overrides = 'team'; match = { beta = 'yes' }; limits = []"),
        ("pro", "overrides = 'base'; match = { plan = 'pro' }; limits = ['50/s', '9/month']"),
        ("team", "overrides = 'base'; match = { path = '/t/*' }; limits = ['20/s']"),
    ])
}

#[test]
fn it_says_what_applies_and_why_the_rest_does_not() {
    let explanation =
        api().domain().explain(&Call::new(&attributes("user=ann plan=pro path=//t/1?q"))).unwrap();
    let expected = r#"The path reads as "/t/1".
Applies:
  pro (rules.toml:19)
    replaces  base
    limit     50/1s sliding-window
    limit     9/1month fixed-window, UTC
    counter   base org="" user="ann"
    cost      1
Missing, and counted as empty: org
Does not apply:
  ban (rules.toml:3): user must be "eve", but is "ann"
  base (rules.toml:8): pro overrides it
  beta (rules.toml:13): it overrides team, which the call does not reach
  team (rules.toml:25): its rival pro wins, with a more specific pattern
"#;
    assert_eq!(explanation.to_string(), expected);
    let json = serde_json::to_value(&explanation).unwrap();
    assert_eq!(json["applied"][0]["counter"]["values"]["user"], "ann");
}

#[test]
fn an_action_is_the_reason_that_limits_do_not_apply() {
    let explanation = api().domain().explain(&Call::new(&attributes("user=eve"))).unwrap();
    assert_eq!(Vec::from_iter(explanation.applied.iter().map(|it| &it.policy)), ["ban"]);
    assert_eq!(explanation.skipped[0].reason, "ban denies the call");
}

#[test]
fn descriptors_of_an_envoy_format_domain_are_explained() {
    let yaml = "domain: api\ndescriptors:\n- key: user\n  rate_limit: {unit: minute, requests_per_unit: 5}\n";
    let api = Api(load(None, &[Source::new("api.yaml", yaml)]).unwrap().rules);
    let descriptors =
        &["user=ann", "org=o"].map(|it| Descriptor { entries: attributes(it).into(), ..Default::default() });
    let call = Call::Descriptors { descriptors, cost: Amount::ONE, protocol: Protocol::Quotaline };
    let explanation = api.domain().explain(&call).unwrap();
    assert_eq!(explanation.applied[0].limits, ["5/1m fixed-window"]);
    assert_eq!(explanation.skipped[0].reason, "nothing at depth 1 matches \"org\"");
}
