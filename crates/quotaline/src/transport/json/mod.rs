//! Unary methods over HTTP with JSON bodies.
//!
//! JSON is translated to and from protobuf by the protocol's own descriptors. So every message of the
//! package has a JSON form, and a method gets exactly what it would get over gRPC.

pub mod openapi;
mod read;
mod schema;
#[cfg(test)]
mod tests;
mod write;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, ORIGIN};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use prost::{Message, Name};
use tonic::{Code, Status};

use self::schema::Schema;
use super::grpc::Timing;
use super::{Body, Reply, Request, Response, message};

pub const MEDIA_TYPE: &str = "application/json";

/// Reads the body of a POST as `In`, and replies with what `method` makes of it.
pub fn unary<In, Out, Answer>(
    request: Request,
    method: impl FnOnce(In, Timing) -> Answer + Send + 'static,
) -> Reply
where
    In: Name + Default,
    Out: Name,
    Answer: Future<Output = Result<Out, Status>> + Send,
{
    if let Some(refusal) = refuse(&request) {
        return Box::pin(std::future::ready(refusal));
    }
    let (http::request::Parts { mut headers, .. }, body) = request.into_parts();
    let timing = Timing::of(&headers);
    // Now, so that a call that waits does not keep the connection's buffer through them.
    headers.clear();
    Box::pin(async move {
        let answer = match message::read_unframed(body).await.and_then(|json| decode(&json)) {
            Ok(input) => method(input, timing),
            Err(status) => return failure(&status),
        };
        match answer.await {
            Ok(output) => response(StatusCode::OK, headers, encode(&output).into()),
            Err(status) => failure(&status),
        }
    })
}

/// An error names the field at fault.
pub fn decode<M: Name + Default>(json: &[u8]) -> Result<M, Status> {
    message::decode(read::to_protobuf(Schema::of::<M>(), json)?.into())
}

pub fn encode<M: Name + Message>(message: &M) -> Vec<u8> {
    write::to_json(Schema::of::<M>(), &message.encode_to_vec())
}

/// Any web page can make a browser post text or a form to a loopback port, but not JSON. Other clients
/// send no Origin, and need not name the type.
fn refuse(request: &Request) -> Option<Response> {
    if request.method() != Method::POST {
        let mut refusal = error(StatusCode::METHOD_NOT_ALLOWED, "unimplemented", "the method must be POST");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
        return Some(refusal);
    }
    let is_json = |value: &HeaderValue| {
        let media_type = value.as_bytes().split(|byte| *byte == b';').next().unwrap_or_default();
        media_type.trim_ascii().eq_ignore_ascii_case(MEDIA_TYPE.as_bytes())
    };
    let headers = request.headers();
    (headers.contains_key(ORIGIN) && !headers.get(CONTENT_TYPE).is_some_and(is_json)).then(|| {
        error(StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid_argument", "Content-Type must be application/json")
    })
}

/// `body` is JSON already.
pub fn response(status: StatusCode, mut headers: HeaderMap, body: Bytes) -> Response {
    headers.insert(CONTENT_TYPE, const { HeaderValue::from_static(MEDIA_TYPE) });
    let mut response = Response::new(Body::Whole(body));
    *response.status_mut() = status;
    *response.headers_mut() = headers;
    response
}

/// A gRPC error as HTTP. No error is a 429, which a caller would take for a denial.
#[cold]
pub fn failure(status: &Status) -> Response {
    let (http_status, name) = match status.code() {
        Code::InvalidArgument => (StatusCode::BAD_REQUEST, "invalid_argument"),
        Code::OutOfRange => (StatusCode::BAD_REQUEST, "out_of_range"),
        Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "failed_precondition"),
        Code::Cancelled => (StatusCode::BAD_REQUEST, "cancelled"),
        Code::Unauthenticated => (StatusCode::UNAUTHORIZED, "unauthenticated"),
        Code::PermissionDenied => (StatusCode::FORBIDDEN, "permission_denied"),
        Code::NotFound => (StatusCode::NOT_FOUND, "not_found"),
        Code::AlreadyExists => (StatusCode::CONFLICT, "already_exists"),
        Code::Aborted => (StatusCode::CONFLICT, "aborted"),
        Code::ResourceExhausted => (StatusCode::PAYLOAD_TOO_LARGE, "resource_exhausted"),
        Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "unimplemented"),
        Code::Unavailable => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        Code::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "deadline_exceeded"),
        Code::Ok | Code::Unknown | Code::Internal | Code::DataLoss => {
            (StatusCode::INTERNAL_SERVER_ERROR, "internal")
        }
    };
    error(http_status, name, status.message())
}

fn error(status: StatusCode, code: &str, message: &str) -> Response {
    let body = serde_json::json!({ "code": code, "message": message });
    response(status, HeaderMap::new(), body.to_string().into())
}
