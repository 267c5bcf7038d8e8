//! Calls in flight, warm-up, adaptive limits, priority shares and `resettable`.

use quotaline_core::{Amount, Effect, Priority};
use quotaline_policy::{Attribute, Call, Descriptor, Protocol};

use crate::support::{Api, toml, try_load};

fn limit(keys: &str) -> String {
    let keys = keys.replace("BUCKET", "rate = '10/s', algorithm = 'token-bucket'");
    toml(&[("p", &format!("limits = [{{ {keys} }}]"))])
}

#[test]
fn explain_shows_what_was_written() {
    for (keys, expected) in [
        ("in_flight = 10, ttl = '30s'", "10 in flight, ttl 30s"),
        ("BUCKET, warm_up = '1.5m'", "burst 10, warm-up 90s"),
        ("BUCKET, adaptive = {}", "adaptive down to 1/1s"),
        ("BUCKET, adaptive = { floor = '25 %' }", "adaptive down to 2.5/1s"),
        ("BUCKET, adaptive = { floor = '30/m', target_latency = '200ms' }", "0.5/1s, target latency 200ms"),
        (
            "rate = '9/h', reserve = { high = '20%', normal = '30%' }",
            "up to 7 for normal priority and 4 for low",
        ),
    ] {
        let explanation = Api::from_text(&limit(keys)).domain().explain(&Call::new(&[])).unwrap().to_string();
        assert!(explanation.contains(&format!("{expected}\n")), "{explanation}");
    }
}

#[test]
fn each_mistake_gets_one_error_that_names_its_cause() {
    for (keys, expected) in [
        ("in_flight = 10", "needs a `ttl`"),
        ("in_flight = -1, ttl = '1s'", "out of range"),
        ("in_flight = 10, ttl = 30", "with its unit"),
        ("in_flight = 10, ttl = '1s', rate = '1/s'", "has no `rate`"),
        ("rate = '1/s', ttl = '1s'", "only a limit on calls in flight"),
        ("rate = '1/s', warm_up = '1s'", "only a token bucket has `warm_up`"),
        ("rate = '1/s', adaptive = {}", "only a token bucket has `adaptive`"),
        ("BUCKET, adaptive = true", "write adaptive = {"),
        ("BUCKET, adaptive = { flor = '1/s' }", "did you mean `floor`?"),
        ("BUCKET, adaptive = { floor = 0.5 }", "or a share such as"),
        ("BUCKET, adaptive = { floor = '10/s' }", "below the limit's"),
        ("BUCKET, adaptive = { floor = 'NaN%' }", "above 0"),
        ("BUCKET, adaptive = { target_latency = '2h' }", "an hour at most"),
        ("BUCKET, reserve = { high = 0.2 }", "a whole percentage"),
        ("BUCKET, reserve = { low = '20%' }", "unknown key `low`"),
        ("BUCKET, reserve = { high = '60%', normal = '40%' }", "leaves low priority nothing"),
        ("BUCKET, burst = 1, reserve = { high = '1%' }", "raise the burst"),
    ] {
        let problems = try_load(&limit(keys)).err().unwrap_or_else(|| panic!("{keys} was accepted"));
        assert!(problems.0.len() == 1 && problems.to_string().contains(expected), "{keys}: {problems}");
    }
}

#[test]
fn a_share_of_the_largest_limit_is_exact() {
    let api = Api::from_text(&limit("rate = '1000000000000000/h', reserve = { high = '99%' }"));
    let mut limit = api.plan("").charges[0].limit.clone();
    limit.narrow_to(Priority::Normal);
    assert_eq!(limit.capacity().get(), 10_000_000_000_000);
}

#[test]
fn a_call_takes_one_place_in_flight_and_a_question_or_a_late_cost_takes_none() {
    let api = Api::new(&[
        ("a", "limits = [{ in_flight = 10, ttl = '30s' }]; charge_denied = true"),
        ("b", "limits = []; cost_key = 'tokens'"),
    ]);
    let taken = |call| {
        let plan = api.domain().plan(&call).unwrap();
        assert_eq!(plan.charges[0].effect, Effect::Take);
        plan.charges[0].amount.get()
    };
    for (cost, places) in [(400, 1), (0, 0)] {
        assert_eq!(taken(Call::Attributes { attributes: &[], cost: Amount::new(cost), costs: &[] }), places);
    }
    let sent =
        [("user", false, 1), ("user", true, 0), ("cost_key", false, 0)].map(|(key, refund, places)| {
            let entries = [Attribute::new(key, "tokens")].into_iter().collect();
            ([Descriptor { entries, refund, ..Descriptor::default() }], places)
        });
    for (descriptors, places) in &sent {
        assert_eq!(
            taken(Call::Descriptors { descriptors, cost: Amount::new(5), protocol: Protocol::Envoy }),
            *places
        );
    }
}

#[test]
fn an_override_inherits_resettable() {
    let api = Api::new(&[
        ("base", "limits = ['5/m']; resettable = true"),
        ("staff", "limits = ['9/m']; overrides = 'base'; match = { role = 'staff' }"),
        ("root", "limits = ['2/m']; overrides = 'base'; match = { role = 'root' }; resettable = false"),
    ]);
    assert_eq!(
        ["", "role=staff", "role=root"].map(|it| api.plan(it).origins[0].label.resettable),
        [true, true, false]
    );
    assert!(api.domain().explain(&Call::new(&[])).unwrap().to_string().contains("resettable"));
}
