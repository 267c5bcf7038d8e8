//! A seeded history of calls and changes on two replicas, against a model that is a few maps.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

on_both!(limits_and_usage_hold_for_each_agency_and_changes_apply_at_once);

const AGENCIES: &[&str] = &["a", "b", "c"];
const PATHS: &[&str] = &["/search", "/book"];

#[derive(Clone, Debug)]
enum Step {
    Call(u64),
    Put(u64),
    Delete,
    SetUsage(u64),
}

async fn limits_and_usage_hold_for_each_agency_and_changes_apply_at_once(database: Database) {
    let step = prop_oneof![
        12 => (1..60_u64).prop_map(Step::Call),
        2 => (0..300_u64).prop_map(Step::Put),
        1 => Just(Step::Delete),
        2 => (0..120_u64).prop_map(Step::SetUsage),
    ];
    let history = (0..2_usize, prop::sample::select(AGENCIES), prop::sample::select(PATHS), step);
    let history = prop::collection::vec(history, 150).new_tree(&mut TestRunner::deterministic()).unwrap();
    let valkey = Valkey::start();
    let replicas = [(); 2].map(|()| database.replica(&valkey).start());
    let (mut limits, mut usage, mut denials) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::<_, u64>::new());

    for (index, (side, agency, path, step)) in history.current().into_iter().enumerate() {
        let (replica, attributes) = (&replicas[side], [("agency", agency), ("path", path)]);
        let used: &mut u64 = usage.entry((agency, path)).or_default();
        match step {
            Step::Call(cost) => {
                let fits = *used + cost <= *limits.get(agency).unwrap_or(&100);
                assert_eq!(
                    replica.check_cost("api", &attributes, cost).await.allowed(),
                    fits,
                    "step {index}"
                );
                *used += u64::from(fits) * cost;
                *denials.entry(agency).or_default() += u64::from(!fits);
            }
            Step::Put(limit) => {
                put(replica, &allowance(agency, limit)).await;
                limits.insert(agency, limit);
            }
            Step::Delete => {
                let reply =
                    try_call(replica, "DeletePolicy", json!({ "domain": "api", "name": agency })).await;
                assert_eq!(reply.status == 200, limits.remove(agency).is_some(), "step {index}");
            }
            Step::SetUsage(new) => {
                let counters = json!({ "domain": "api", "attributes": BTreeMap::from(attributes) });
                call(replica, "SetUsage", json!({ "counters": counters, "used": new })).await;
                *used = new;
                // The other replica may remember a denial for this long.
                tokio::time::sleep(std::time::Duration::from_millis(101)).await;
            }
        }
        let limit = *limits.get(agency).unwrap_or(&100);
        let asked = json!({ "domain": "api", "tenant": agency, "endpoint": path });
        let status = &rows(replica, "GetUsage", asked, "rows").await[0]["limits"][0];
        let figures = ["limit", "used", "remaining"].map(|field| number(&status[field]));
        assert_eq!(figures, [limit, *used, limit.saturating_sub(*used)], "step {index}");
        wait_for_limit(&replicas[1 - side], agency, limit).await;
    }

    call(&replicas[0], "ListViolations", json!({})).await;
    for (agency, denied) in denials {
        let violations =
            rows(&replicas[1], "ListViolations", json!({ "tenant": agency }), "violations").await;
        assert_eq!(violations.iter().map(|it| number(&it["count"])).sum::<u64>(), denied, "{agency}");
        assert!(denied > 0, "the history is too tame for {agency}");
    }
}
