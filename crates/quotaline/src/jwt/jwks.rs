//! Fetches a JWKS.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use http::header::{ACCEPT, USER_AGENT};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use rustls::crypto::aws_lc_rs;
use rustls::{ClientConfig, RootCertStore};

use super::keys::MAX_BYTES;

const TIMEOUT: Duration = Duration::from_secs(10);

/// No error repeats the URL, whose query may hold a secret.
pub fn parse_url(url: &str) -> Result<Uri> {
    let uri = url.parse::<Uri>().ok().filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    let uri = uri.context("jwks_url must be a URL that starts with https:// or http://")?;
    let has_user = uri.authority().is_some_and(|authority| authority.as_str().contains('@'));
    ensure!(!has_user, "jwks_url cannot hold a user or a password");
    Ok(uri)
}

/// It follows no redirect, so keys come from the configured host alone.
pub async fn fetch(url: &str) -> Result<Vec<u8>> {
    let fetched = tokio::time::timeout(TIMEOUT, get(parse_url(url)?)).await;
    fetched
        .with_context(|| format!("jwks_url gave no answer in {TIMEOUT:?}"))?
        .context("cannot fetch jwks_url")
}

async fn get(uri: Uri) -> Result<Vec<u8>> {
    let mut roots = RootCertStore::empty();
    if uri.scheme_str() == Some("https") {
        roots.add_parsable_certificates(
            tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await?.certs,
        );
    }
    let tls = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().build();
    let request = Request::get(uri).header(ACCEPT, "application/json").header(USER_AGENT, "quotaline");
    let client = Client::builder(TokioExecutor::new()).build(connector);
    let response = client.request(request.body(Empty::<Bytes>::new())?).await?;
    ensure!(response.status() == StatusCode::OK, "the status is {}", response.status());
    let body =
        Limited::new(response.into_body(), MAX_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    Ok(body.to_bytes().into())
}
