//! The console in a real browser, and the calls behind it.

use super::browser::Browser;
use super::*;

const MARKUP: &str = "<script>window.ran=1</script><img src=x>";
const TRIAL: &str = r#"
[[policy]]
domain = "api"
name = "trial"
mode = "shadow"
per = ["agency"]
limits = ["60/h", "900/d"]
"#;

async fn sign_in(replica: &Replica, token: &str) -> Browser {
    let browser = Browser::open(&format!("http://{}/", replica.admin())).await;
    browser.fill("token", "not-a-token\n").await;
    browser.see("main", &["That token was refused"]).await;
    browser.fill("token", &format!("{token}\n")).await;
    browser.see("h1", &["Overview"]).await;
    browser
}

#[tokio::test]
async fn a_viewer_sees_who_is_limited_and_why_and_a_key_stays_text() {
    let mut valkey = Valkey::start();
    let mut replica = Replica::with(&format!("{TOKENS}{RULES}{TRIAL}")).valkey(&valkey).start();
    let browser = sign_in(&replica, VIEWER_TOKEN).await;
    browser.see("section", &["This replica only", "Nobody is being denied"]).await;
    assert_eq!(replica.count_allowed("api", &search(MARKUP), 125).await, 100);

    browser.see("article", &["default", "Allowed100", "Denied25 (20%)"]).await;
    browser.see("article", &["trial", "Shadow", "Would have denied", "Peak use 60 of 60/1h"]).await;
    browser.see("article//*[@class='line denied'][@d]", &[]).await;
    browser.click(MARKUP).await;
    browser.see("main", &["This call would be denied"]).await;
    browser.see("tr", &["default", "100 of 100", "Exceeded"]).await;
    browser.see("tr", &["default", "config.toml:", MARKUP]).await;

    let recorded = async || !rows(&replica, "ListViolations", json!({}), "violations").await.is_empty();
    eventually("a violation", recorded).await;
    browser.click("Violations").await;
    browser.see("tr", &[MARKUP, "/search", "100 per h"]).await;
    let injected = "return [window.ran, document.querySelector('main script, main img')]";
    assert_eq!(browser.run(injected).await, json!([null, null]));

    browser.click("Policies").await;
    browser.click("default").await;
    browser.see("main[.//textarea[@readonly]][not(.//button)]", &["has the role viewer"]).await;

    browser.click("Health").await;
    browser.see("section", &["ValkeyUp", "1 of 1"]).await;
    valkey.kill();
    let is_down = async || {
        replica.check("api", &search("acme")).await;
        call(&replica, "GetActivity", json!({})).await["store"]["valkey"]["shards_down"] == 1
    };
    eventually("an open breaker", is_down).await;
    browser.see("header", &["Valkey is down"]).await;
    replica.kill();
    browser.see("*[@role='alert']", &["The server does not answer"]).await;
    assert_eq!(browser.complaints().await, [Value::Null; 0]);
}

#[tokio::test]
async fn an_admin_edits_a_policy_past_a_typo_and_a_rival_and_the_audit_trail_shows_it() {
    let replica = Replica::start(&format!("{TOKENS}{RULES}"));
    put(&replica, &allowance("acme", 120)).await;
    let browser = sign_in(&replica, ADMIN_TOKEN).await;
    browser.click("Policies").await;
    browser.see("tr", &["acme", "In force"]).await;
    browser.click("acme").await;

    browser.fill("text", &allowance("acme", 150).replace("/h", "/fortnight")).await;
    browser.see("li", &["Line 6", "fortnight"]).await;
    browser.fill("text", &allowance("acme", 150)).await;
    browser.see("main", &["Valid. Saving replaces “acme”"]).await;
    browser.click("In 24 hours").await;
    browser.fill("reason", MARKUP).await;
    browser.fill("on_behalf_of", "ann").await;

    put(&replica, &allowance("acme", 130)).await;
    browser.click("Save").await;
    browser.see("del", &["130/h"]).await;
    assert_eq!(limit_of(&replica, "acme").await, 130);
    browser.click("Save mine anyway").await;
    browser.see("tr", &["acme", "In force", "support, for ann"]).await;
    assert_eq!(limit_of(&replica, "acme").await, 150);

    browser.click("Audit trail").await;
    browser.see("tr", &["support, for ann", "Changed acme", "130/h", "150/h", "Until", MARKUP]).await;

    browser.click("Policies").await;
    browser.see("tr", &["acme", "In force"]).await;
    browser.click("acme").await;
    browser.see("option", &["As before"]).await;
    browser.fill("reason", "the sale is over").await;
    browser.click("Delete…").await;
    browser.click("Delete it").await;
    browser.see("main", &["No run-time policies"]).await;
    assert_eq!(limit_of(&replica, "acme").await, 100);
    assert_eq!(browser.complaints().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_peak_is_the_busiest_counters_and_outlives_a_change_of_its_limit() {
    let replica = Replica::start(&format!("{TOKENS}{RULES}{TRIAL}"));
    let trial = async || call(&replica, "GetActivity", json!({})).await["domains"][0]["policies"][1].take();
    replica.count_allowed("api", &search("acme"), 7).await;
    replica.count_allowed("api", &search("zenith"), 3).await;
    let asked = json!({ "domain": "api", "attributes": { "agency": "acme" } });
    let explained = call(&replica, "ExplainCall", asked).await;
    assert_eq!((&explained["allowed"], &explained["missing_attributes"]), (&json!(true), &json!(["path"])));
    assert_eq!(trial().await["allowed"], 10, "an explanation is no call");

    put(&replica, &TRIAL.replace(r#""60/h", "900/d""#, r#""5/h""#)).await;
    replica.count_allowed("api", &search("zenith"), 4).await;
    let trial = trial().await;
    assert_eq!(trial["peaks"], json!([{ "limit": "5/1h sliding-window", "capacity": 5, "used": 7 }]));
    assert_eq!((&trial["shadow_denied"], &trial["run_time"]), (&json!(2), &json!(true)));
    refused(&replica, "GetPolicyText", json!({ "domain": "api", "name": "x" }), "not_found", "no policy")
        .await;
}

#[tokio::test]
async fn the_page_needs_no_token_and_loads_nothing_from_elsewhere() {
    let replica = Replica::start(&format!("{TOKENS}{RULES}"));
    let page = HttpRequest::get(replica.admin(), "/").send().await;
    let policy = page.header("content-security-policy").unwrap();
    assert!(page.status == 200 && policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    assert_eq!(replica.get("/console/main.js").await.status, 404);
}
