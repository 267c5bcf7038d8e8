//! Posts an alert as JSON. The URL is a secret, so no message holds it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::{Request, Uri};
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use jiff::SignedDuration;
use percent_encoding::percent_decode_str;
use quotaline_records::{Alert, AlertRule};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use url::{Position, Url};

use crate::config::Secret;

pub const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Webhook {
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
    uri: Uri,
    /// From a user and a password in the URL.
    authorization: Option<String>,
    rule: AlertRule,
}

impl Webhook {
    pub fn new(url: &Secret, rule: AlertRule) -> Result<Self> {
        let url = Url::parse(url.expose())?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let connector = match url.scheme() {
            "https" => HttpsConnectorBuilder::new().with_provider_and_native_roots(provider),
            // Plain HTTP must work on a system that has no certificates.
            _ => Ok(HttpsConnectorBuilder::new().with_tls_config(
                ClientConfig::builder_with_provider(provider)
                    .with_safe_default_protocol_versions()?
                    .with_root_certificates(RootCertStore::empty())
                    .with_no_client_auth(),
            )),
        };
        let connector =
            connector.context("cannot read the system's certificates, for `alerts.webhook_url`")?;
        let credentials = format!("{}:{}", url.username(), url.password().unwrap_or_default());
        let basic = || format!("Basic {}", STANDARD.encode(Vec::from_iter(percent_decode_str(&credentials))));
        let uri = format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterQuery]);
        Ok(Self {
            client: Client::builder(TokioExecutor::new())
                .build(connector.https_or_http().enable_http1().build()),
            uri: uri.parse().context("cannot use `alerts.webhook_url`")?,
            authorization: (credentials != ":").then(basic),
            rule,
        })
    }

    pub async fn send(&self, alert: &Alert) -> Result<()> {
        let mut request = Request::post(&self.uri)
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("quotaline/", env!("CARGO_PKG_VERSION")))
            .header("idempotency-key", format!("{}-{}", alert.raised_at.as_microsecond(), alert.id));
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        let request = request.body(Full::from(body(alert, self.rule).to_string()))?;
        let response = tokio::time::timeout(TIMEOUT, self.client.request(request)).await;
        let status = response.map_err(|_| anyhow!("no answer within {TIMEOUT:?}"))??.status();
        ensure!(status.is_success(), "it answered {status}");
        Ok(())
    }
}

fn body(alert: &Alert, rule: AlertRule) -> Value {
    let Alert { id, raised_at, domain, tenant, count, first_at, last_at, .. } = alert;
    let window = SignedDuration::try_from(rule.window).unwrap_or(SignedDuration::MAX);
    // Chat services read markup in `text`, and a caller chooses the tenant's name.
    let plain = |name: &str| name.replace(|it: char| !it.is_alphanumeric() && !"-_.".contains(it), "?");
    let (plain_tenant, plain_domain) = (plain(tenant), plain(domain));
    json!({
        "text": format!("Tenant {plain_tenant} of {plain_domain} was denied {count} times within {window:#}"),
        "id": id,
        "time": raised_at.to_string(),
        "domain": domain,
        "tenant": tenant,
        "violations": count,
        "first_time": first_at.to_string(),
        "last_time": last_at.to_string(),
        "threshold": rule.threshold,
        "window_seconds": rule.window.as_secs_f64(),
    })
}
