use super::*;
use crate::common::envoy_request;

on_both!(a_reset_reaches_all_replicas_and_is_audited);

fn counters(agency: &str) -> Value {
    json!({ "domain": "api", "attributes": { "agency": agency, "path": "/search" } })
}

async fn a_reset_reaches_all_replicas_and_is_audited(database: Database) {
    let mut valkey = Valkey::start();
    let [one, other] = [(); 2].map(|()| database.replica(&valkey).start());
    for agency in ["acme", "rival"] {
        one.check_cost("api", &search(agency), 100).await;
    }
    assert!(!one.check("api", &search("acme")).await.allowed());
    let reset =
        call(&one, "ResetCounter", json!({ "counters": counters("acme"), "reason": "our fault" })).await;
    assert_eq!([&reset["before"], &reset["after"]].map(|it| number(&it[0]["used"])), [100, 0]);
    assert!(one.check("api", &search("acme")).await.allowed(), "the denial is forgotten at once");
    assert_eq!(other.check("api", &search("acme")).await.remaining, Some(98));
    assert!(!other.check("api", &search("rival")).await.allowed());

    call(&other, "SetUsage", json!({ "counters": counters("acme"), "used": 95 })).await;
    assert_eq!(one.count_allowed("api", &search("acme"), 9).await, 5);

    valkey.kill();
    refused(&one, "ResetCounter", json!({ "counters": counters("acme") }), "unavailable", "store").await;
    let trail = audit(&other).await;
    let fields = ["action", "actor", "target", "outcome"];
    assert_eq!(
        fields.map(|it| text(&trail[2][it])),
        ["reset", "support", "agency=acme path=/search", "done"]
    );
    assert!(
        text(&trail[1]["before"]).ends_with(": 2 used") && text(&trail[1]["after"]).ends_with(": 95 used")
    );
    assert!(text(&trail[0]["outcome"]).starts_with("failed: the store"), "{}", trail[0]);
}

#[tokio::test]
async fn a_reset_of_one_caller_leaves_what_all_share() {
    let rules = r#"
        policy = [
            { domain = "api", name = "user", per = ["user"], limits = ["10/h", { rate = "20/d", algorithm = "token-bucket" }] },
            { domain = "api", name = "org", per = ["org"], limits = ["50/h"] },
            { domain = "api", name = "all", limits = ["90/h"] },
        ]"#;
    let (replica, ann) = (Replica::start(rules), [("user", "ann")]);
    let used = async || Vec::from_iter(replica.quota("api", &ann).await.limits.iter().map(|it| it.used()));
    let pick = |more: Value| {
        let mut counters = json!({ "domain": "api", "attributes": { "user": "ann" } });
        counters.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        counters
    };
    replica.check_cost("api", &ann, 5).await;
    call(&replica, "ResetCounter", json!({ "counters": pick(json!({})) })).await;
    assert_eq!(used().await, [5, 5, 0, 0], "all, org and user's two");
    call(&replica, "SetUsage", json!({ "counters": pick(json!({ "period": "86400s" })), "used": 8 })).await;
    call(&replica, "SetUsage", json!({ "counters": pick(json!({ "policy": "all" })), "used": 200 })).await;
    assert_eq!(used().await, [200, 5, 0, 8]);

    let no_org = json!({ "counters": pick(json!({ "policy": "org" })) });
    refused(&replica, "ResetCounter", no_org, "not_found", "the attribute org").await;
    call(&replica, "ResetCounter", json!({ "counters": pick(json!({ "attributes": { "org": "" } })) })).await;
    assert_eq!(used().await, [200, 0, 0, 8]);
    let shared = json!({ "counters": pick(json!({ "attributes": { "service": "a" } })) });
    refused(&replica, "ResetCounter", shared, "not_found", "(--policy all)").await;

    let nothing = json!({ "counters": pick(json!({ "policy": "nope" })) });
    refused(&replica, "ResetCounter", nothing, "not_found", "\"user\" with a period of 3600s").await;
    refused(&replica, "SetUsage", json!({ "counters": pick(json!({})) }), "invalid_argument", "used").await;
    refused(&replica, "ResetCounter", json!({ "counters": { "domain": "apl" } }), "not_found", "api").await;
}

#[tokio::test]
async fn the_top_keys_are_named_by_their_counters_whichever_way_they_were_decided() {
    let valkey = Valkey::start();
    for builder in [Replica::with(RULES), Replica::with(RULES).valkey(&valkey)] {
        let replica = builder.start();
        replica
            .count_allowed("api", &[("agency", "busy"), ("path", "//a/../search?q=1"), ("other", "x")], 9)
            .await;
        replica.check_cost("api", &search("<script>"), 100).await;
        replica.count_allowed("api", &search("<script>"), 3).await;
        replica.check("api", &search(&"é".repeat(50_000))).await;
        replica.quota("api", &search("only-read")).await;

        let top = call(&replica, "ListTopKeys", json!({})).await;
        let list = |field: &str| {
            let row = |it: &Value| {
                let [agency, path] = [0, 1].map(|index| text(&it["key"][index]["value"]));
                format!("{agency} {path} {} {}", number(&it["calls"]), number(&it["denied"]))
            };
            Vec::from_iter(top[field].as_array().unwrap().iter().map(row))
        };
        let cut = format!("{}… /search 1 0", "é".repeat(62));
        assert_eq!(list("busiest"), ["busy /search 9 0", "<script> /search 4 3", &cut]);
        assert_eq!(list("most_denied"), ["<script> /search 4 3"]);
    }
}

#[tokio::test]
async fn an_envoy_format_domain_has_overrides_resets_usage_and_violations_too() {
    let yaml =
        "domain: edge\ndescriptors:\n  - key: org\n    rate_limit: { unit: day, requests_per_unit: 2 }\n";
    let settings = "rules = ['edge.yaml']\n[domain.edge]\ntenant_attribute = 'org'";
    let replica = Replica::with(settings).file("edge.yaml", yaml).start();
    crate::common::clear_of_window_edge(crate::common::DAY, crate::common::MINUTE).await;
    let allowed = async |calls| {
        let mut allowed = 0;
        for _ in 0..calls {
            let reply =
                replica.envoy_client().should_rate_limit(envoy_request("edge", &[&[("org", "acme")]])).await;
            allowed += u64::from(reply.unwrap().get_ref().overall_code().as_str_name() == "OK");
        }
        allowed
    };
    assert_eq!(allowed(3).await, 2);
    let rule = &rows(&replica, "ListViolations", json!({}), "violations").await[0]["policy"];
    let policy = format!(
        "domain = 'edge'\nname = 'acme'\noverrides = {rule}\nmatch = {{ org = 'acme' }}\nlimits = ['5/d']"
    );
    put(&replica, &policy).await;
    assert_eq!(allowed(4).await, 3);

    let usage = &rows(&replica, "GetUsage", json!({ "domain": "edge" }), "rows").await[0];
    assert_eq!([&usage["allowed"], &usage["denied"], &usage["limits"][0]["used"]].map(number), [5, 2, 5]);
    let descriptors = json!([{ "entries": [{ "key": "org", "value": "acme" }] }]);
    call(&replica, "ResetCounter", json!({ "counters": { "domain": "edge", "descriptors": descriptors } }))
        .await;
    assert_eq!(allowed(6).await, 5);
}

#[tokio::test]
async fn usage_normalises_a_path_once() {
    let replica = Replica::start(RULES);
    for (cost, path) in [(1, "/search"), (2, "/a/%252e%252e/search"), (3, "/search%3Fq"), (4, "/search%23q")]
    {
        replica.check_cost("api", &[("agency", "acme"), ("path", path)], cost).await;
    }
    let usage = rows(&replica, "GetUsage", json!({ "domain": "api" }), "rows").await;
    let mut used =
        Vec::from_iter(usage.iter().map(|it| (number(&it["limits"][0]["used"]), text(&it["endpoint"]))));
    used.sort_unstable();
    assert_eq!(used, [(1, "/search"), (2, "/a/%2e%2e/search"), (3, "/search?q"), (4, "/search#q")]);
}
