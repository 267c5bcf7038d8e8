//! The admin port: run-time policies, counters, the audit trail, violations and access.

/// Makes two tests of each `async fn(Database)`.
macro_rules! on_both {
    ($($scenario:ident),+) => {$(
        mod $scenario {
            use crate::admin::Database;

            #[tokio::test]
            async fn on_sqlite() {
                super::$scenario(Database::Sqlite(tempfile::TempDir::new().unwrap())).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$scenario(Database::Postgres(quotaline_testing::Postgres::start().into())).await;
            }
        }
    )+};
}

mod access;
mod browser;
mod commands;
mod console;
mod counters;
mod durability;
mod policies;
mod properties;
mod violations;

use quotaline_testing::Postgres;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::common::{HttpReply, HttpRequest, Replica, ReplicaBuilder, Valkey, eventually};

const ADMIN_TOKEN: &str = "admin-token-0123456789";
const VIEWER_TOKEN: &str = "viewer-token-0123456789";

const TOKENS: &str = r#"
[admin.tokens.support]
role = "admin"
token = "admin-token-0123456789"

[admin.tokens.dashboard]
role = "viewer"
token = "viewer-token-0123456789"
"#;

const RULES: &str = r#"
[domain.api]
tenant_attribute = "agency"
endpoint_attribute = "path"

[[policy]]
domain = "api"
name = "default"
per = ["agency", "path"]
limits = ["100/h"]
"#;

/// A database that several replicas share.
enum Database {
    Sqlite(TempDir),
    Postgres(Box<Postgres>),
}

impl Database {
    /// With `RULES` and `TOKENS`.
    fn replica(&self, valkey: &Valkey) -> ReplicaBuilder {
        let builder = Replica::with(&format!("{TOKENS}{RULES}")).valkey(valkey);
        match self {
            Self::Postgres(postgres) => builder.flag("--database", postgres.url()),
            Self::Sqlite(folder) => builder
                .flag("--database", format!("sqlite:{}", folder.path().join("shared.db").display()))
                .env("QUOTALINE_DATABASE__SHARED", "true"),
        }
    }
}

fn search(agency: &str) -> [(&str, &str); 2] {
    [("agency", agency), ("path", "/search")]
}

/// A policy that gives one agency another limit.
fn allowance(agency: &str, limit: u64) -> String {
    format!(
        "[[policy]]\ndomain = 'api'\nname = '{agency}'\noverrides = 'default'\n\
         match = {{ agency = '{agency}' }}\nlimits = ['{limit}/h']\n"
    )
}

fn request(replica: &Replica, method: &str, body: &Value) -> HttpRequest {
    HttpRequest::post(replica.admin(), &format!("/v1/admin/{method}"), body.to_string())
        .header("content-type", "application/json")
}

async fn try_call(replica: &Replica, method: &str, body: Value) -> HttpReply {
    request(replica, method, &body).header("authorization", format!("Bearer {ADMIN_TOKEN}")).send().await
}

async fn call(replica: &Replica, method: &str, body: Value) -> Value {
    let reply = try_call(replica, method, body).await;
    assert_eq!(reply.status, 200, "{method}: {}", reply.body);
    reply.json()
}

async fn refused(replica: &Replica, method: &str, body: Value, code: &str, cause: &str) {
    let reply = try_call(replica, method, body).await.json();
    assert!(reply["code"] == code && text(&reply["message"]).contains(cause), "{method}: {reply}");
}

/// Gives the policy.
async fn put(replica: &Replica, text: &str) -> Value {
    call(replica, "PutPolicy", json!({ "text": text })).await["policy"].take()
}

/// The one list in the reply to a call, under `field`.
async fn rows(replica: &Replica, method: &str, body: Value, field: &str) -> Vec<Value> {
    call(replica, method, body).await[field].as_array().cloned().unwrap_or_default()
}

/// Newest first.
async fn audit(replica: &Replica) -> Vec<Value> {
    rows(replica, "ListAudit", json!({}), "entries").await
}

async fn limit_of(replica: &Replica, agency: &str) -> u64 {
    replica.quota("api", &search(agency)).await.limits[0].limit as u64
}

async fn wait_for_limit(replica: &Replica, agency: &str, limit: u64) {
    eventually("the limit to change", async || limit_of(replica, agency).await == limit).await;
}

async fn wait_until_ready(replica: &Replica) {
    eventually("readiness", async || replica.get("/readyz").await.status == 200).await;
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// However JSON spells it.
#[track_caller]
fn number(value: &Value) -> u64 {
    value.as_f64().map(|it| it as u64).or(text(value).parse().ok()).expect("a number")
}
