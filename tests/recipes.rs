//! Every recipe of docs/recipes.md, through CheckLimit and through Envoy with the shipped configuration.

use std::fs;

use quotaline_proto::v1::CheckLimitRequest;

use crate::common::{Envoy, Pairs, Replica, check_request, eventually, shipped};

const BOOTSTRAP: &str = "deploy/envoy/recipes.yaml";

fn recipe(name: &str) -> String {
    fs::read_to_string(shipped(&format!("examples/recipes/{name}.toml"))).unwrap()
}

/// How many of `requests` get a 200, when each attribute is sent as the header `x-NAME`.
async fn count_200s(envoy: &Envoy, path: &str, attributes: Pairs<'_>, requests: u64) -> u64 {
    let mut passed = 0;
    for _ in 0..requests {
        let request =
            attributes.iter().fold(envoy.get(path), |it, (key, value)| it.header(&format!("x-{key}"), value));
        let status = request.send().await.status;
        assert!(status == 200 || status == 429, "{status}");
        passed += u64::from(status == 200);
    }
    passed
}

/// Each step is some attributes, a number of calls, and how many of them pass. All come from 127.0.0.1.
async fn on_both_doors(rules: &str, steps: &[(Pairs<'_>, u64, u64)]) {
    let (direct, behind_envoy) = (Replica::start(rules), Replica::start(rules));
    let envoy = Envoy::start_shipped(BOOTSTRAP, &behind_envoy);
    let address = [("remote_address", "127.0.0.1"), ("masked_remote_address", "127.0.0.1/32")];
    for &(attributes, calls, passing) in steps {
        let allowed = direct.count_allowed("api", &[attributes, &address].concat(), calls).await;
        assert_eq!(allowed, passing, "CheckLimit with {attributes:?}");
        assert_eq!(count_200s(&envoy, "/", attributes, calls).await, passing, "Envoy with {attributes:?}");
    }
    assert!(!direct.logs().contains("WARN"), "{}", direct.logs());
}

#[tokio::test]
async fn plans_with_a_tenant_exception() {
    let steps: &[(Pairs, _, _)] = &[
        (&[("user", "ann")], 25, 20),
        (&[("user", "ann"), ("plan", "pro")], 85, 80),
        (&[("user", "ann"), ("plan", "pro"), ("org", "acme")], 155, 150),
        (&[("user", "bob"), ("plan", "made-up")], 25, 20),
        (&[], 25, 20),
    ];
    on_both_doors(&recipe("plans"), steps).await;
}

#[tokio::test]
async fn organisation_and_user_limits_together() {
    let steps: &[(Pairs, _, _)] = &[
        (&[("org", "acme"), ("user", "ann")], 60, 40),
        (&[("org", "acme")], 45, 40),
        (&[("org", "acme"), ("user", "bob")], 25, 20),
        (&[("org", "other"), ("user", "ann")], 45, 40),
        (&[], 45, 40),
    ];
    on_both_doors(&recipe("organisation-and-user"), steps).await;
}

#[tokio::test]
async fn anonymous_callers_by_address() {
    let rules = recipe("anonymous-by-address");
    let steps: &[(Pairs, _, _)] =
        &[(&[], 12, 10), (&[("forwarded-for", "198.51.100.7")], 2, 0), (&[("user", "ann")], 105, 100)];
    on_both_doors(&rules, steps).await;

    let replica = Replica::start(&rules);
    for address in ["198.51.100.7/32", "2001:db8::/64"] {
        assert_eq!(replica.count_allowed("api", &[("masked_remote_address", address)], 12).await, 10);
    }
}

#[tokio::test]
async fn allow_list_and_ban() {
    let rules = recipe("allow-list-and-ban");
    let (ann, banned): (Pairs, Pairs) = (&[("user", "ann")], &[("user", "scraper-2")]);
    on_both_doors(
        &rules,
        &[(ann, 25, 20), (banned, 2, 0), (&[], 25, 20), (&[("forwarded-for", "192.0.2.7")], 2, 0)],
    )
    .await;
    let in_the_office = rules.replace("192.0.2.0/24", "127.0.0.0/24");
    on_both_doors(&in_the_office, &[(ann, 25, 25), (banned, 2, 0), (&[], 25, 25)]).await;
}

#[tokio::test]
async fn requests_and_tokens_when_the_cost_is_known_beforehand() {
    let replica = Replica::start(&recipe("token-budget"));
    let acme: Pairs = &[("org", "acme")];
    for (tokens, allowed) in [(6000, true), (6000, false), (4000, true), (0, false)] {
        let request =
            CheckLimitRequest { costs: [("tokens".into(), tokens)].into(), ..check_request("api", acme) };
        assert_eq!(replica.send(request).await.allowed(), allowed, "{tokens} tokens");
    }
    assert_eq!(replica.count_allowed("api", &[], 62).await, 60);
}

#[tokio::test]
async fn requests_and_tokens_when_envoy_learns_the_cost_afterwards() {
    let replica = Replica::start(&recipe("token-budget"));
    let envoy = Envoy::start_shipped(BOOTSTRAP, &replica);
    for attributes in [&[("org", "acme")][..], &[]] {
        let used =
            async || Vec::from_iter(replica.quota("api", attributes).await.limits.iter().map(|it| it.used()));
        // The sample backend says that each response took 4,000 tokens.
        for done in 1..=3 {
            assert_eq!(count_200s(&envoy, "/v1/completions", attributes, 1).await, 1);
            eventually("the cost to be on record", async || used().await[1] == done * 4000).await;
        }
        assert_eq!(count_200s(&envoy, "/v1/completions", attributes, 2).await, 0);
        assert_eq!(used().await[..2], [3, 12_000]);
    }
}

#[test]
fn the_page_shows_every_recipe_as_it_is_shipped() {
    let page = fs::read_to_string(shipped("docs/recipes.md")).unwrap();
    for entry in fs::read_dir(shipped("examples/recipes")).unwrap() {
        let path = entry.unwrap().path();
        assert!(page.contains(&format!("```toml\n{}```", fs::read_to_string(&path).unwrap())), "{path:?}");
    }
}
