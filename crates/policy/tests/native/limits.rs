//! Rates, periods, counters and costs.

use quotaline_core::{Amount, Effect, Span, Time};
use quotaline_policy::{
    Attribute, Call, CallError, MAX_ATTRIBUTES, MAX_KEY_BYTES, MAX_VALUE_BYTES, NamedCost, describe_limit,
};

use crate::support::{Api, Counters, text, toml};

fn with_limit(limit: &str) -> Api {
    Api::new(&[("p", &format!("limits = [{limit}]"))])
}

#[test]
fn limits_read_as_people_write_them() {
    for (written, meaning) in [
        ("'100/min'", "100/1m sliding-window"),
        ("' 100 / 1h '", "100/1h sliding-window"),
        ("'10_000/day'", "10000/1d sliding-window"),
        ("'5/SECOND'", "5/1s sliding-window"),
        ("'5/10 Seconds'", "5/10s sliding-window"),
        ("'5/1h30m'", "5/90m sliding-window"),
        ("'5/0.5s'", "5/500ms sliding-window"),
        ("'0/10ms'", "0/10ms sliding-window"),
        ("'1000000000000000/w'", "1000000000000000/7d sliding-window"),
        ("'5/month'", "5/1month fixed-window, UTC"),
        ("'5/3 Months'", "5/3month fixed-window, UTC"),
        ("{ rate = '5/month', algorithm = 'sliding-window' }", "5/30d sliding-window"),
        ("{ rate = '5/d', algorithm = 'FIXED_WINDOW' }", "5/1d fixed-window"),
        ("{ rate = '5/d', time_zone = 'utc' }", "5/1d fixed-window"),
        ("{ rate = '5/w', time_zone = 'europe/berlin' }", "5/1w fixed-window, Europe/Berlin"),
        ("{ rate = '0.1/s', algorithm = 'token-bucket' }", "0.1/1s token-bucket, burst 1"),
        ("{ rate = '50/s', algorithm = 'token-bucket', burst = 2_000 }", "50/1s token-bucket, burst 2000"),
        ("{ rate = '0/s', algorithm = 'token-bucket', burst = 9 }", "0/1s token-bucket, burst 0"),
    ] {
        assert_eq!(describe_limit(&with_limit(written).plan("").charges[0].limit), meaning, "{written}");
    }
}

#[test]
fn byte_order_mark_and_crlf_change_nothing() {
    let clean = toml(&[("p", "per = ['user'] # who; limits = [; '5/s',; ]")]);
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let (saved, clean) = (Api::from_text(&saved), Api::from_text(&clean));
    assert_eq!(saved.plan("user=a"), clean.plan("user=a"));
}

#[test]
fn a_monthly_quota_resets_on_the_first_in_its_zone_when_the_reply_said() {
    let time =
        |text: &str| Time::from_micros(text.parse::<jiff::Timestamp>().unwrap().as_microsecond() as u64);
    let api = with_limit("{ rate = '1/month', time_zone = 'Europe/Berlin' }");
    let (charges, mut counters) = (api.plan("").charges, Counters::default());
    let mut now = time("2028-01-31T12:00Z");
    // A leap February, then a March and an October in which the clocks change.
    for (skip_to, reset) in [
        (None, "2028-01-31T23:00Z"),
        (None, "2028-02-29T23:00Z"),
        (None, "2028-03-31T22:00Z"),
        (Some("2028-10-02T00:00Z"), "2028-10-31T23:00Z"),
    ] {
        now = skip_to.map_or(now, time);
        assert!(counters.decide(&charges, now).allowed);
        now = now + counters.decide(&charges, now).retry_after.unwrap();
        assert_eq!(now, time(reset));
        assert!(!counters.decide(&charges, now - Span::from_micros(1)).allowed);
    }
}

#[test]
fn a_counter_depends_on_its_values_and_not_on_n_or_the_order_of_per() {
    let api = Api::new(&[("p", "per = ['a', 'b']; limits = ['5/h']")]);
    let edited = Api::new(&[("new", "limits = []"), ("p", "per = ['b', 'a']; limits = ['9/60m']")]);
    assert_eq!(api.keys("a=1 b=2"), edited.keys("b=2 c=3 a=1"));
    assert_ne!(api.keys("a=1 b=2"), api.keys("a=2 b=1"));
    assert_ne!(api.keys("a=12 b="), api.keys("a=1 b=2"));
    assert_eq!(api.keys("a=1"), api.keys("a=1 b="));
    assert_eq!(api.plan("a=1").missing_attributes[..], ["b"]);
}

#[test]
fn header_names_are_unique_and_need_no_escaping() {
    let api = Api::new(&[
        ("a", "limits = ['1/s', '9/h', { rate = '2/s', algorithm = 'token-bucket' }]"),
        ("a:1s", "limits = ['1/s']"),
        ("é\"", "limits = ['1/s']"),
    ]);
    let names: Vec<_> = api.plan("").origins.iter().map(|it| text(&it.label.header_name)).collect();
    assert_eq!(names, ["a:1s", "a:1h", "a:1s:2", "a%3A1s", "%C3%A9%22"]);
}

#[test]
fn named_costs_take_the_place_of_cost() {
    let api = Api::new(&[
        ("calls", "limits = ['9/h']; charge_denied = true"),
        ("images", "limits = ['9/h']; cost_key = 'images'"),
        ("tokens", "limits = ['9/h']; cost_key = 'tokens'"),
    ]);
    let plan = |name: &[u8]| {
        let costs = &[NamedCost { name, amount: Amount::new(u64::MAX) }];
        api.domain().plan(&Call::Attributes { attributes: &[], cost: Amount::new(2), costs })
    };
    let charged: Vec<_> = plan(b"tokens").unwrap().charges.iter().map(|it| (it.amount, it.effect)).collect();
    let expected =
        [(Amount::new(2), Effect::Incurred), (Amount::ZERO, Effect::Take), (Amount::MAX, Effect::Take)];
    assert_eq!(charged, expected);
    assert!(matches!(plan(b"token"), Err(CallError::UnknownCost { name, .. }) if name == "token"));
}

#[test]
fn a_call_past_a_size_limit_gets_an_error_that_names_the_field() {
    let api = with_limit("'1/s'");
    let long = vec![b'x'; MAX_VALUE_BYTES + 1];
    for (attributes, message) in [
        (vec![Attribute::new("a", "b"); MAX_ATTRIBUTES + 1], "attributes: there are 257"),
        (vec![Attribute::new(&long[..=MAX_KEY_BYTES], "b")], "attributes: a key has 1025 bytes"),
        (vec![Attribute::new("user", &long)], "attributes: the value of \"user\""),
    ] {
        let error = api.domain().plan(&Call::new(&attributes)).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}
