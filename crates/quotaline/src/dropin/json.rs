//! `/json`: ShouldRateLimit in protobuf's JSON mapping.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::{BodyExt, Limited};
use quotaline_proto::wire::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use quotaline_proto::wire::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor as wire;
use quotaline_proto::wire::envoy::r#type::v3::RateLimitUnit;
use quotaline_proto::wire::rls::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use quotaline_proto::wire::rls::{RateLimitRequest, RateLimitResponse};
use serde::Deserialize;
use serde_json::{Value, json};

use super::door::Door;
use super::metadata::{from_struct, present};
use crate::transport::grpc::Timing;
use crate::transport::{Request, Response, text};

const MAX_BYTES: usize = 1 << 20;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(door: Arc<Door>, request: Request) -> Response {
    let reply = match answer(&door, request).await {
        Ok(reply) => reply,
        Err(error) => return text(StatusCode::BAD_REQUEST, format!("{error:#}\n")),
    };
    let status =
        if reply.overall_code() == Code::OverLimit { StatusCode::TOO_MANY_REQUESTS } else { StatusCode::OK };
    let mut response = text(status, write(reply).to_string());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

async fn answer(door: &Door, request: Request) -> Result<RateLimitResponse> {
    let body =
        tokio::time::timeout(READ_TIMEOUT, Limited::new(request.into_body(), MAX_BYTES).collect()).await;
    let body = body.context("the body took too long to arrive")?;
    let body = body.map_err(|error| anyhow!("cannot read a body of up to {MAX_BYTES} bytes: {error}"))?;
    let request = serde_json::from_slice::<JsonRequest>(&body.to_bytes())?.try_into()?;
    door.answer(&request, Timing::starting_now(None)).await.map_err(|status| anyhow!("{}", status.message()))
}

// The mapping takes each name in both spellings, null for any field, and numbers in quotes too.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonRequest {
    domain: Option<String>,
    descriptors: Option<Vec<JsonDescriptor>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonDescriptor {
    entries: Option<Vec<JsonEntry>>,
    limit: Option<JsonLimit>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Value>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonEntry {
    key: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JsonLimit {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Value>,
    unit: Option<Value>,
    #[serde(alias = "unitMultiplier")]
    unit_multiplier: Option<Value>,
}

fn integer<T: TryFrom<u64>>(field: &str, value: Option<Value>) -> Result<Option<T>> {
    let read = |value: Value| {
        let whole_float = || value.as_f64().filter(|it| (*it as u64) as f64 == *it).map(|it| it as u64);
        let number = value.as_u64().or_else(whole_float).or_else(|| value.as_str()?.parse().ok());
        number
            .and_then(|number| number.try_into().ok())
            .with_context(|| format!("{field}: it is not a valid value"))
    };
    value.map(read).transpose()
}

fn bytes(text: Option<String>) -> Bytes {
    text.unwrap_or_default().into()
}

impl TryFrom<JsonRequest> for RateLimitRequest {
    type Error = anyhow::Error;

    fn try_from(json: JsonRequest) -> Result<Self> {
        Ok(Self {
            domain: bytes(json.domain),
            descriptors: json
                .descriptors
                .into_iter()
                .flatten()
                .map(TryInto::try_into)
                .collect::<Result<_>>()?,
            hits_addend: integer("hits_addend", json.hits_addend)?.unwrap_or(0),
        })
    }
}

impl TryFrom<JsonDescriptor> for RateLimitDescriptor {
    type Error = anyhow::Error;

    fn try_from(json: JsonDescriptor) -> Result<Self> {
        let entry = |it: JsonEntry| wire::Entry { key: bytes(it.key), value: bytes(it.value) };
        Ok(Self {
            entries: json.entries.into_iter().flatten().map(entry).collect(),
            limit: json.limit.map(TryInto::try_into).transpose()?,
            hits_addend: integer("hits_addend", json.hits_addend)?,
            is_negative_hits: json.is_negative_hits.unwrap_or(false),
        })
    }
}

impl TryFrom<JsonLimit> for wire::RateLimitOverride {
    type Error = anyhow::Error;

    fn try_from(json: JsonLimit) -> Result<Self> {
        let named = json.unit.as_ref().and_then(Value::as_str).and_then(RateLimitUnit::from_str_name);
        Ok(Self {
            requests_per_unit: integer("requests_per_unit", json.requests_per_unit)?.unwrap_or(0),
            unit: named
                .map_or_else(|| integer("unit", json.unit), |unit| Ok(Some(unit.into())))?
                .unwrap_or(0),
            unit_multiplier: integer("unit_multiplier", json.unit_multiplier)?,
        })
    }
}

fn write(response: RateLimitResponse) -> Value {
    let headers = response.response_headers_to_add.iter();
    let headers: Vec<_> =
        headers.map(|it| json!({"key": string(&it.key), "value": string(&it.value)})).collect();
    present([
        ("overallCode", Some(response.overall_code().as_str_name().into())),
        ("statuses", Some(response.statuses.iter().map(write_status).collect())),
        ("responseHeadersToAdd", (!headers.is_empty()).then(|| headers.into())),
        ("dynamicMetadata", response.dynamic_metadata.map(|it| from_struct(it).into())),
    ])
    .into()
}

fn write_status(status: &DescriptorStatus) -> Value {
    present([
        ("code", Some(status.code().as_str_name().into())),
        ("currentLimit", status.current_limit.as_ref().map(write_limit)),
        ("limitRemaining", unless_zero(status.limit_remaining)),
        ("durationUntilReset", status.duration_until_reset.map(|it| it.to_string().into())),
    ])
    .into()
}

fn write_limit(limit: &RateLimit) -> Value {
    present([
        ("name", (!limit.name.is_empty()).then(|| string(&limit.name))),
        ("requestsPerUnit", unless_zero(limit.requests_per_unit)),
        ("unit", Some(limit.unit().as_str_name().into())),
        ("unitMultiplier", limit.unit_multiplier.map(Value::from)),
    ])
    .into()
}

fn unless_zero(number: u32) -> Option<Value> {
    (number != 0).then(|| number.into())
}

fn string(text: &[u8]) -> Value {
    String::from_utf8_lossy(text).into()
}
