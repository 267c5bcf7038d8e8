//! Limits any tower service that speaks HTTP, such as an axum router or a tonic server.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, mem};

use futures_util::future::BoxFuture;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode};
use tonic::server::NamedService;
use tonic::{Code, Status};
use tower::{Layer, Service};

use crate::{Admission, Call, Client, Decision, Error, Hold, ResponseBody};

/// Checks each request before the service sees it.
#[derive(Clone)]
#[must_use]
pub struct RateLimitLayer {
    client: Client,
    describe: Arc<dyn Fn(&Parts) -> Call + Send + Sync>,
    holds: bool,
}

impl RateLimitLayer {
    /// `describe` turns the head of a request into the call to check.
    pub fn new(client: Client, describe: impl Fn(&Parts) -> Call + Send + Sync + 'static) -> Self {
        Self { client, describe: Arc::new(describe), holds: false }
    }

    /// For limits on calls in flight: holds each call, and settles it when its response ends or is dropped.
    pub fn in_flight(self) -> Self {
        Self { holds: true, ..self }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RateLimitLayer").field("holds", &self.holds).finish_non_exhaustive()
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimit<S>;

    fn layer(&self, inner: S) -> RateLimit<S> {
        RateLimit { inner, layer: self.clone() }
    }
}

/// A service behind a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimit<S> {
    inner: S,
    layer: RateLimitLayer,
}

impl<S: NamedService> NamedService for RateLimit<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, In, Out> Service<Request<In>> for RateLimit<S>
where
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    In: Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The service that was polled ready is the one to call, and its clone may not be.
        let clone = self.inner.clone();
        let mut inner = mem::replace(&mut self.inner, clone);
        let (head, body) = request.into_parts();
        let call = (self.layer.describe)(&head);
        let (client, holds) = (self.layer.client.clone(), self.layer.holds);
        Box::pin(async move {
            let (decision, hold) = match admit(&client, call, holds).await {
                Ok(admitted) => admitted,
                Err(mistake) => {
                    // The message can name the server's domains, so it is not for the caller.
                    tracing::error!("a request could not be checked: {mistake}");
                    return Ok(MISTAKE.response(&head, None));
                }
            };
            if !decision.is_allowed() {
                return Ok(match decision.outage() {
                    Some(_) => OUTAGE.response(&head, None),
                    None => DENIAL.response(&head, Some(decision)),
                });
            }
            let mut response = inner.call(Request::from_parts(head, body)).await?;
            // A limit further in that has denied the call knows better.
            for (name, value) in &decision.headers() {
                response.headers_mut().entry(name).or_insert_with(|| value.clone());
            }
            Ok(response.map(|body| ResponseBody::served(body, hold)))
        })
    }
}

async fn admit(client: &Client, call: Call, holds: bool) -> Result<(Decision, Option<Hold>), Error> {
    if !holds {
        return Ok((client.check(call).await?, None));
    }
    Ok(match client.hold(call).await? {
        Admission::Allowed(hold) => (hold.decision().clone(), Some(hold)),
        Admission::Denied(decision) => (decision, None),
    })
}

struct Refusal {
    http: StatusCode,
    grpc: Code,
    message: &'static str,
}

const DENIAL: Refusal = Refusal {
    http: StatusCode::TOO_MANY_REQUESTS,
    grpc: Code::ResourceExhausted,
    message: "rate limit exceeded",
};
const OUTAGE: Refusal = Refusal {
    http: StatusCode::SERVICE_UNAVAILABLE,
    grpc: Code::Unavailable,
    message: "the rate limiter is not answering",
};
const MISTAKE: Refusal = Refusal {
    http: StatusCode::INTERNAL_SERVER_ERROR,
    grpc: Code::Internal,
    message: "the rate limit could not be checked",
};

impl Refusal {
    fn response<B>(&self, request: &Parts, denial: Option<Decision>) -> Response<ResponseBody<B>> {
        let headers = denial.as_ref().map(Decision::headers).unwrap_or_default();
        if request.headers.get(CONTENT_TYPE).is_some_and(|it| it.as_bytes().starts_with(b"application/grpc"))
        {
            let metadata = tonic::metadata::MetadataMap::from_headers(headers);
            return Status::with_metadata(self.grpc, self.message, metadata).into_http();
        }
        let body = denial.map_or_else(|| format!(r#"{{"error":"{}"}}"#, self.message), |it| it.reply.body);
        let mut response = Response::new(ResponseBody::refusal(body));
        *response.status_mut() = self.http;
        *response.headers_mut() = headers;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}
