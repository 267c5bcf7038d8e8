//! Forward-auth: a gateway sends the head of a client's request, and lets it pass on a 200.

mod client;
mod domains;
mod request;

use std::borrow::Cow;
use std::sync::Arc;

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use percent_encoding::percent_decode_str;
use quotaline_policy::{Attribute, Call};
use serde_json::{Value, json};
use tokio::time::Instant;
use tonic::Status;

use self::domains::Domains;
use self::request::Forwarded;
use super::{excerpt, profile};
use crate::limiter::{Door, Limiter, Outcome, Question, Refusal, Snapshot};
use crate::throttle::Throttle;
use crate::transport::grpc::Timing;
use crate::transport::{Body, Handler, Peer, Reply, Request, Response, Routes, json};

const PREFIX: &str = "/v1/auth/";
/// In the path and not in a query, which some gateways fill with the client's.
const NGINX_SUFFIX: &str = "/403";
const BODY_HEADER: HeaderName = HeaderName::from_static("x-quotaline-body");

static WARNINGS: Throttle = Throttle::new();

/// Needs a Tokio runtime.
pub fn add_route(routes: &mut Routes, limiter: &Arc<Limiter>) {
    routes.add_folder(
        PREFIX,
        ForwardAuthDoor { limiter: Arc::clone(limiter), domains: Domains::start(limiter) },
    );
}

struct ForwardAuthDoor {
    limiter: Arc<Limiter>,
    domains: Arc<Domains>,
}

/// How a denial is put.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    TooManyRequests,
    /// nginx takes any status but 2xx, 401 and 403 for a fault, and drops the body.
    Forbidden,
}

impl Handler for ForwardAuthDoor {
    fn handle(&self, request: Request) -> Reply {
        self.handle_from(Peer::Unknown, request)
    }

    fn handle_from(&self, peer: Peer, request: Request) -> Reply {
        let (snapshot, domains) = (self.limiter.snapshot(), Arc::clone(&self.domains));
        let http::request::Parts { uri, headers, .. } = request.into_parts().0;
        // The headers are the client's, so none of them may set a deadline.
        let timing = Timing::starting_now(None);
        Box::pin(async move {
            let target = &uri.path()[PREFIX.len()..];
            let (name, form) = match target.strip_suffix(NGINX_SUFFIX) {
                Some(name) => (name, Form::Forbidden),
                None => (target, Form::TooManyRequests),
            };
            let name = Cow::from(percent_decode_str(name));
            let response = answer(&snapshot, &domains, &name, (peer, &headers), form, timing).await;
            snapshot.metrics().time_request(Door::Auth, timing);
            response.unwrap_or_else(|refusal| refused(&name, &refusal))
        })
    }
}

async fn answer(
    snapshot: &Snapshot,
    domains: &Domains,
    name: &[u8],
    (peer, headers): (Peer, &HeaderMap),
    form: Form,
    timing: Timing,
) -> Result<Response, Refusal> {
    let Some(domain) = snapshot.rules().domain(name) else {
        snapshot.metrics().count_unknown_domain(Door::Auth);
        return Err(Refusal::UnknownDomain);
    };
    let mapping = domains.mapping(domain);
    let claims = mapping.claims(headers).await;
    let forwarded = Forwarded::read(&mapping, peer, headers, claims.as_deref());
    let attributes = forwarded.attributes();
    let attributes: &[Attribute] = &attributes;
    let question = Question { door: Door::Auth, domain: name, call: Call::new(attributes), timing };
    let reply = snapshot.decide(&question)?.reply(|outcome| response(outcome, attributes, form));
    Ok(reply.await)
}

fn response(outcome: &Outcome, attributes: &[Attribute], form: Form) -> Response {
    let attribute = |name: &[u8]| attributes.iter().find(|it| it.key == name).map(|it| it.value);
    let mut headers = HeaderMap::with_capacity(8);
    // A notice is printable ASCII throughout, so every value is a valid one.
    let mut add =
        |name, value| HeaderValue::from_maybe_shared(value).map(|value| headers.insert(name, value));
    let (_, body) = profile::notice(outcome, attribute)
        .into_parts(|name, value| _ = add(HeaderName::from_static(name), value));
    let status = match form {
        _ if outcome.verdict.allowed => StatusCode::OK,
        Form::TooManyRequests => return json::response(StatusCode::TOO_MANY_REQUESTS, headers, body),
        Form::Forbidden => {
            _ = add(BODY_HEADER, body);
            StatusCode::FORBIDDEN
        }
    };
    let mut response = Response::new(Body::Empty);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}

/// Gateways show the answer to their clients, so the details go to the log alone.
#[cold]
fn refused(domain: &[u8], refusal: &Refusal) -> Response {
    let (status, cause) = match refusal {
        Refusal::UnknownDomain => {
            (Status::not_found("domain: it is unknown"), "the domain is unknown".into())
        }
        Refusal::Invalid(error) => {
            (Status::invalid_argument("the request cannot be held against the limits"), error.to_string())
        }
    };
    if WARNINGS.allows(Instant::now()) {
        tracing::warn!(domain = ?excerpt(domain), cause, "cannot decide a forwarded request");
    }
    let mut response = json::failure(&status);
    // A cache may keep a 404 that does not say otherwise.
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Adds both forms to the `paths` of an OpenAPI document.
pub fn describe(paths: &mut Value) {
    let parameter = |place: &str, name: &str| json!({ "name": name, "in": place, "required": place == "path", "schema": { "type": "string" } });
    let mut parameters = vec![parameter("path", "domain")];
    parameters.extend(request::FORWARDED.iter().map(|name| parameter("header", name.as_str())));
    for (suffix, id, status, denial) in [
        ("", "ForwardAuth", "429", "Denied, with the headers and the JSON body of the domain's profile."),
        (NGINX_SUFFIX, "ForwardAuth403", "403", "Denied. The body for a 429 is in X-Quotaline-Body."),
    ] {
        paths[format!("{PREFIX}{{domain}}{suffix}")] = json!({ "get": {
            "operationId": id,
            "description": "Charges the request that a gateway describes. Any HTTP method will do.",
            "parameters": parameters,
            "responses": {
                "200": { "description": "Allowed, with the headers of the domain's profile." },
                status: { "description": denial },
                "400": { "description": "The request cannot be held against the domain's limits." },
                "404": { "description": "The domain is unknown." },
            },
        } });
    }
}
