use super::*;

on_both!(an_override_of_150_lets_exactly_50_more_pass, of_two_editors_one_wins);

async fn an_override_of_150_lets_exactly_50_more_pass(database: Database) {
    let valkey = Valkey::start();
    let [one, other] = [(); 2].map(|()| database.replica(&valkey).start());
    let allowed = async |agency, calls| {
        one.count_allowed("api", &search(agency), calls).await
            + other.count_allowed("api", &search(agency), calls).await
    };
    assert_eq!(allowed("acme", 55).await, 100);

    let text = allowance("acme", 150);
    call(&one, "PutPolicy", json!({ "text": text, "reason": "fare sale", "on_behalf_of": "night shift" }))
        .await;
    assert_eq!(limit_of(&one, "acme").await, 150, "in force before the reply");
    wait_for_limit(&other, "acme", 150).await;
    assert_eq!((allowed("acme", 40).await, allowed("rival", 55).await), (50, 100));

    let [entry] = &audit(&other).await[..] else { panic!("one entry") };
    let fields = ["actor", "on_behalf_of", "reason", "action", "target", "before", "after"];
    let expected = ["support", "night shift", "fare sale", "put", "acme", "", &text];
    assert_eq!(fields.map(|field| super::text(&entry[field])), expected);

    call(&other, "DeletePolicy", json!({ "domain": "api", "name": "acme" })).await;
    assert_eq!(limit_of(&other, "acme").await, 100);
    wait_for_limit(&one, "acme", 100).await;
    assert_eq!(audit(&one).await[0]["before"], text);
    for secret in [ADMIN_TOKEN, Postgres::PASSWORD] {
        assert!(!one.logs().contains(secret));
    }
}

async fn of_two_editors_one_wins(database: Database) {
    let valkey = Valkey::start();
    let [one, other] = [(); 2].map(|()| database.replica(&valkey).start());
    let mut revision = json!(0);
    for round in 1..=5 {
        let edit = |replica, limit| {
            try_call(replica, "PutPolicy", json!({ "text": allowance("acme", limit), "revision": revision }))
        };
        let mut replies = <[_; 2]>::from(tokio::join!(edit(&one, round), edit(&other, round + 10)));
        replies.sort_by_key(|reply| reply.status);
        assert_eq!([replies[0].status, replies[1].status], [200, 409], "{replies:?}");
        revision = replies[0].json()["policy"]["revision"].take();
    }
    let delete = |revision| json!({ "domain": "api", "name": "acme", "revision": revision });
    refused(&one, "DeletePolicy", delete(json!(4)), "aborted", "is at revision 5").await;
    call(&one, "DeletePolicy", delete(revision)).await;
    refused(&other, "DeletePolicy", delete(json!(5)), "not_found", "no run-time policy").await;
    let stale = json!({ "text": allowance("acme", 1), "revision": 5 });
    refused(&other, "PutPolicy", stale, "aborted", "has been deleted").await;
    assert_eq!(audit(&one).await.len(), 6);
}

#[tokio::test]
async fn a_policy_that_expires_gives_way_to_the_one_before() {
    let replica = Replica::start(RULES);
    put(&replica, &allowance("acme", 150)).await;
    let doubled =
        call(&replica, "PutPolicy", json!({ "text": allowance("acme", 300), "ttl": "3600s" })).await;
    assert_eq!(doubled["policy"]["reverts_to"], allowance("acme", 150));
    assert_eq!(limit_of(&replica, "acme").await, 300);
    for agency in ["acme", "other"] {
        call(&replica, "PutPolicy", json!({ "text": allowance(agency, 600), "ttl": "0.5s" })).await;
    }
    wait_for_limit(&replica, "acme", 150).await;
    wait_for_limit(&replica, "other", 100).await;
    eventually("both expiries in the audit trail", async || {
        audit(&replica)
            .await
            .iter()
            .filter(|it| it["action"] == "expire" && it["actor"] == "quotaline")
            .count()
            == 2
    })
    .await;
}

#[tokio::test]
async fn a_policy_survives_reloads_and_one_that_no_longer_fits_stays_listed() {
    let mut replica = Replica::start(RULES);
    put(&replica, &allowance("acme", 150)).await;
    put(&replica, "domain = 'api'\nname = 'default'\nper = ['agency']\nlimits = ['7/h']").await;
    assert_eq!(limit_of(&replica, "other").await, 7, "it replaces the file's");
    call(&replica, "DeletePolicy", json!({ "domain": "api", "name": "default" })).await;
    replica.write("config.toml", RULES.replace("100/h", "90/h"));
    wait_for_limit(&replica, "other", 90).await;
    assert_eq!(limit_of(&replica, "acme").await, 150);

    replica.write("config.toml", RULES.replace("\"default\"", "\"renamed\""));
    wait_for_limit(&replica, "acme", 100).await;
    replica.wait_for_log("is set aside");
    replica.restart();
    wait_until_ready(&replica).await;
    let listed = rows(&replica, "ListPolicies", json!({}), "policies").await;
    assert!(listed.len() == 1 && text(&listed[0]["problem"]).contains("default"), "{listed:?}");
    let set_aside =
        async || replica.metric("quotaline_run_time_policies", &[("state", "set_aside")]).await == 1.0;
    eventually("the gauge", set_aside).await;
    replica.write("config.toml", RULES);
    wait_for_limit(&replica, "acme", 150).await;
}

#[tokio::test]
async fn what_is_not_valid_is_refused_with_its_cause_and_leaves_no_trace() {
    let replica = Replica::start(RULES);
    let good = allowance("acme", 150);
    for (body, cause) in [
        (json!({ "text": good.replace("150/h", "150/fortnight") }), "run-time:6"),
        (json!({ "text": good.replace("'default'", "'defualt'") }), "did you mean `default`?"),
        (json!({ "text": good.clone() + &allowance("other", 1) }), "one at a time"),
        (json!({ "text": "" }), "domain"),
        (json!({ "text": "#".repeat(70_000) }), "at most 65536"),
        (json!({ "text": good, "reason": "a\u{0}b" }), "reason: it holds a NUL"),
        (json!({ "text": good, "ttl": "-1s" }), "ttl: the policy must end"),
        (json!({ "text": good, "expire_time": "2020-01-01T00:00:00Z" }), "expire_time: the policy must end"),
        (json!({ "text": good, "ttl": "5s", "expire_time": "2100-01-01T00:00:00Z" }), "not both"),
    ] {
        refused(&replica, "PutPolicy", body, "invalid_argument", cause).await;
    }
    call(&replica, "PutPolicy", json!({ "text": good, "validate_only": true })).await;
    assert_eq!((limit_of(&replica, "acme").await, audit(&replica).await.len()), (100, 0));

    put(&replica, &good).await;
    put(&replica, &allowance("child", 1).replace("'default'", "'acme'")).await;
    let parent = json!({ "domain": "api", "name": "acme" });
    refused(&replica, "DeletePolicy", parent, "failed_precondition", "other policies need it").await;
    assert_eq!((limit_of(&replica, "acme").await, audit(&replica).await.len()), (150, 2));
}

#[tokio::test]
async fn lists_come_in_pages() {
    let replica = Replica::start(RULES);
    for agency in ["b2", "a1", "b1", "c1", "b3"] {
        put(&replica, &allowance(agency, 1)).await;
    }
    for (method, mut body, list, field, expected) in [
        ("ListPolicies", json!({ "domain": "api", "name_prefix": "b" }), "policies", "name", "b1 b2 | b3 |"),
        ("ListAudit", json!({}), "entries", "target", "b3 c1 | b1 a1 | b2 |"),
    ] {
        let mut words = Vec::new();
        body["page_size"] = 2.into();
        while body["page_token"] != "" {
            let page = call(&replica, method, body.clone()).await;
            words.extend(page[list].as_array().unwrap().iter().map(|row| text(&row[field]).to_owned()));
            words.push("|".into());
            body["page_token"] = text(&page["next_page_token"]).into();
        }
        assert_eq!(words.join(" "), expected);
        refused(&replica, method, json!({ "page_token": "stale" }), "invalid_argument", "page_token").await;
    }
}
