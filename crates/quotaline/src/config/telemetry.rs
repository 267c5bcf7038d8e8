//! The `[telemetry]` table. `docs/observability.md` describes it for users.

use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use url::Url;

use super::reader::Reader;
use super::value::{self, Mistake, Parsed};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Telemetry {
    pub otlp: Option<Otlp>,
    /// The share of denials that are logged.
    pub denial_log_ratio: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Otlp {
    /// A scheme, a host and perhaps a port.
    pub endpoint: Url,
    /// The values are marked as sensitive, so `Debug` hides them.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub ca: Option<PathBuf>,
    pub resource: Vec<(String, String)>,
    /// `None` sends no metrics.
    pub metrics_interval: Option<Duration>,
    /// The share that is traced of the requests which bring no trace. `None` sends no spans at all.
    pub trace_ratio: Option<f64>,
}

pub(super) fn read(reader: &mut Reader, telemetry: &mut Telemetry) {
    reader.set(&mut telemetry.denial_log_ratio, "telemetry.denial_log_ratio", ratio);
    let endpoint = reader.get("telemetry.otlp_endpoint", endpoint);
    let headers = reader.list("telemetry.otlp_headers", header).unwrap_or_default();
    let ca = reader.get("telemetry.otlp_ca", value::text).map(|it| reader.resolve("telemetry.otlp_ca", it));
    let resource = reader.list("telemetry.resource", pair).unwrap_or_default();
    let metrics_interval = reader.get("telemetry.metrics_interval", value::duration_or_off);
    let trace_ratio = reader.get("telemetry.trace_ratio", ratio_or_off);
    for name in ["otlp_headers", "otlp_ca", "resource", "metrics_interval", "trace_ratio"] {
        reader.require(&format!("telemetry.{name}"), "telemetry.otlp_endpoint");
    }
    let Some(endpoint) = endpoint else { return };
    if endpoint.scheme() == "http" {
        let hint = "start `telemetry.otlp_endpoint` with https://";
        reader.reject("telemetry.otlp_ca", "applies only to TLS", hint);
    }
    telemetry.otlp = Some(Otlp {
        endpoint,
        headers,
        ca,
        resource,
        metrics_interval: metrics_interval.unwrap_or(Some(Duration::from_secs(60))),
        trace_ratio: trace_ratio.unwrap_or(Some(0.001)),
    });
}

fn ratio(text: &str) -> Parsed<f64> {
    let ratio = text.trim().parse().ok().filter(|ratio| (0.0..=1.0).contains(ratio));
    ratio.ok_or_else(|| Mistake::new("is not a share", "use a number from 0 to 1, such as 0.01"))
}

fn ratio_or_off(text: &str) -> Parsed<Option<f64>> {
    if value::is_off(text) { Ok(None) } else { ratio(text).map(Some) }
}

fn endpoint(text: &str) -> Parsed<Url> {
    let example = "name the collector's gRPC port, as in http://127.0.0.1:4317";
    let url = Url::parse(text.trim()).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.ok_or_else(|| Mistake::new("is not an http:// or https:// URL", example))?;
    if !url.username().is_empty() || url.password().is_some() {
        Err(Mistake::new("holds credentials", "give them in `telemetry.otlp_headers`"))
    } else if &url[url::Position::BeforePath..] != "/" {
        Err(Mistake::new("has a path, which OTLP over gRPC has no use for", example))
    } else {
        Ok(url)
    }
}

fn pair(text: &str) -> Parsed<(String, String)> {
    match text.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err(Mistake::new("holds something that is not a pair", "write each as NAME=VALUE")),
    }
}

fn header(text: &str) -> Parsed<(HeaderName, HeaderValue)> {
    let (name, value) = pair(text)?;
    let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
        return Err(Mistake::new(
            "holds something that is not a header",
            "write each as NAME=VALUE, in ASCII",
        ));
    };
    value.set_sensitive(true);
    Ok((name, value))
}
