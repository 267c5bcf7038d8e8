use std::time::Duration;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use quotaline_records::{AlertRule, Records, ViolationFilter};

use crate::{Place, at, violation};

on_both!(folds_lists_delivers_and_forgets, repeated_violations_alert_once);

const RULE: AlertRule = AlertRule { threshold: 5, window: Duration::from_secs(3600) };

async fn listed(records: &Records, filter: &ViolationFilter) -> Vec<(String, u64, bool)> {
    let rows = records.violations(filter, 1000).await.unwrap();
    rows.into_iter().map(|it| (it.key.endpoint, it.denials.count, it.alerted_at.is_some())).collect()
}

async fn folds_lists_delivers_and_forgets(place: &Place) {
    let (one, other) = (place.open().await, place.open().await);
    one.add_violations(&[violation(30, "acme", "/a", 2), violation(30, "acme", "/b", 1)]).await.unwrap();
    other.add_violations(&[violation(10, "acme", "/a", 1), violation(60, "acme", "/a", 1)]).await.unwrap();
    let crowd = Vec::from_iter((0..120).map(|tenant| violation(0, &format!("t{tenant:03}"), "/c", 4)));
    one.add_violations(&crowd).await.unwrap();

    let acme = ViolationFilter { domain: "api".into(), tenant: "acme".into(), after: None };
    let rows = one.violations(&acme, 10).await.unwrap();
    let (key, mut folded) = violation(10, "acme", "/a", 1);
    folded.add(violation(30, "acme", "/a", 2).1);
    assert_eq!((rows.len(), &rows[2].key, rows[2].denials), (3, &key, folded));
    let second_page = ViolationFilter { after: Some(rows[0].key.clone()), ..acme.clone() };
    assert_eq!(one.violations(&second_page, 10).await.unwrap(), rows[1..]);
    assert_eq!(listed(&one, &ViolationFilter::default()).await.len(), 123);

    let alerts = one.raise_alerts(RULE, true, at(300)).await.unwrap();
    assert_eq!(Vec::from_iter(alerts.iter().map(|it| (&*it.tenant, it.count))), [("acme", 5)]);
    assert_eq!((alerts[0].first_at, alerts[0].last_at), (at(10), at(60)));
    let all_alerted = [("/a".into(), 1, true), ("/b".into(), 1, true), ("/a".into(), 3, true)];
    assert_eq!(listed(&other, &acme).await, all_alerted);

    let claim = async |records: &Records, now| {
        records.claim_delivery(at(now), at(now + 60)).await.unwrap().map(|alert| alert.attempts)
    };
    assert_eq!([claim(&one, 300).await, claim(&other, 359).await], [Some(1), None]);
    assert_eq!(claim(&other, 360).await, Some(2), "the first replica has died");
    other.end_delivery(alerts[0].id, Some(at(365))).await.unwrap();
    assert_eq!([claim(&one, 364).await, claim(&one, 365).await], [None, Some(3)]);
    one.end_delivery(alerts[0].id, None).await.unwrap();
    assert_eq!(claim(&other, 9999).await, None);

    one.forget_violations(at(119)).await.unwrap();
    assert_eq!(listed(&one, &ViolationFilter::default()).await, all_alerted[..1]);
}

/// Two replicas check at the same moments, against a model that keeps each violation apart.
async fn repeated_violations_alert_once(place: &Place) {
    let replicas = [place.open().await, place.open().await];
    // Minutes to wait, the tenant, and its violations.
    let history = prop::collection::vec((1..25_i64, 0..3_usize, 1..4_u64), 150);
    let history = history.new_tree(&mut TestRunner::deterministic()).unwrap().current();
    let (mut now, mut raised, mut held_back) = (0, 0, 0);
    let (mut uncovered, mut last_alert) = ([const { Vec::new() }; 3], [i64::MIN; 3]);
    for (step, (minutes, tenant, count)) in history.into_iter().enumerate() {
        now += minutes * 60;
        replicas[step % 2].add_violations(&[violation(now, &tenant.to_string(), "/a", count)]).await.unwrap();
        uncovered[tenant].push((now, count));

        let mut expected = Vec::new();
        for (tenant, uncovered) in uncovered.iter_mut().enumerate() {
            uncovered.retain(|(time, _)| *time > now - 3600);
            let count: u64 = uncovered.iter().map(|(_, count)| count).sum();
            if count >= 5 && last_alert[tenant] <= now - 3600 {
                expected.push((tenant.to_string(), count));
                (*uncovered, last_alert[tenant]) = (Vec::new(), now);
            } else {
                held_back += usize::from(count >= 5);
            }
        }
        let [one, other] = replicas.each_ref().map(|it| it.raise_alerts(RULE, false, at(now)));
        let (one, other) = tokio::try_join!(one, other).unwrap();
        let mut alerts = Vec::from_iter(one.into_iter().chain(other).map(|it| (it.tenant, it.count)));
        alerts.sort();
        assert_eq!(alerts, expected, "at step {step}");
        raised += alerts.len();
    }
    assert!(raised >= 10 && held_back >= 1, "the history is too tame: {raised} and {held_back}");
    assert_eq!(replicas[0].claim_delivery(at(now), at(now)).await.unwrap(), None);
}
