//! Unary gRPC straight on hyper, which costs a call much less than tonic's layers do.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use prost::Message;
use tokio::time::Instant;
use tonic::Status;

use super::{Body, Reply, Request, Response, message, text};

const GRPC: &str = "application/grpc";
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const ACCEPT_ENCODING: HeaderName = HeaderName::from_static("grpc-accept-encoding");

/// When a call came, and when its caller stops waiting.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub arrived: Instant,
    pub deadline: Option<Instant>,
}

impl Timing {
    /// For a request that has just come with these headers.
    pub fn of(headers: &HeaderMap) -> Self {
        Self::starting_now(headers.get(TIMEOUT).and_then(|it| parse_timeout(it.as_bytes())))
    }

    pub fn starting_now(timeout: Option<Duration>) -> Self {
        let arrived = Instant::now();
        Self { arrived, deadline: timeout.and_then(|timeout| arrived.checked_add(timeout)) }
    }
}

/// The answer to a request that is not gRPC at all, such as a browser's.
pub fn refuse_other_protocols(request: &Request) -> Option<Response> {
    let subtype =
        request.headers().get(CONTENT_TYPE).and_then(|it| it.as_bytes().strip_prefix(GRPC.as_bytes()));
    let is_grpc = matches!(subtype, Some(b"" | b"+proto" | [b';', ..]))
        && request.method() == Method::POST
        && request.version() == Version::HTTP_2;
    (!is_grpc).then(|| text(StatusCode::UNSUPPORTED_MEDIA_TYPE, "this port serves gRPC only\n"))
}

/// Reads the request's one message, and replies with what `method` makes of it.
pub fn unary<In, Out, Answer>(
    request: Request,
    method: impl FnOnce(In, Timing) -> Answer + Send + 'static,
) -> Reply
where
    In: Message + Default,
    Out: Message,
    Answer: Future<Output = Result<Out, Status>> + Send,
{
    // The headers go now. Their values are slices of the connection's buffer, which a call that waits must not keep.
    let (timing, body) = (Timing::of(request.headers()), request.into_body());
    Box::pin(async move {
        let answer = match message::read(body).await.and_then(message::decode) {
            Ok(input) => method(input, timing),
            Err(status) => return failure(status),
        };
        match answer.await {
            Ok(output) => success(&output),
            Err(status) => failure(status),
        }
    })
}

fn success(output: &impl Message) -> Response {
    let mut response = Response::new(Body::GrpcMessage(message::encode(output)));
    *response.headers_mut() = HeaderMap::with_capacity(1);
    response.headers_mut().insert(CONTENT_TYPE, const { HeaderValue::from_static(GRPC) });
    response
}

#[cold]
fn failure(status: Status) -> Response {
    let mut response = status.into_http();
    response.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    response
}

/// Up to eight digits and a unit. Anything else sets no deadline, which still gets the call an answer.
fn parse_timeout(value: &[u8]) -> Option<Duration> {
    let (unit, digits) = value.split_last().filter(|(_, digits)| (1..=8).contains(&digits.len()))?;
    let push = |count: u64, digit: &u8| Some(count * 10 + u64::from(char::from(*digit).to_digit(10)?));
    let count = digits.iter().try_fold(0, push)?;
    Some(match unit {
        b'H' => Duration::from_secs(count * 3600),
        b'M' => Duration::from_secs(count * 60),
        b'S' => Duration::from_secs(count),
        b'm' => Duration::from_millis(count),
        b'u' => Duration::from_micros(count),
        b'n' => Duration::from_nanos(count),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_timeouts() {
        for (header, expected) in [
            ("20m", Duration::from_millis(20)),
            ("0n", Duration::ZERO),
            ("19999u", Duration::from_micros(19_999)),
            ("3S", Duration::from_secs(3)),
            ("2M", Duration::from_secs(120)),
            ("99999999H", Duration::from_secs(99_999_999 * 3600)),
        ] {
            assert_eq!(parse_timeout(header.as_bytes()), Some(expected), "{header}");
        }
        for header in ["", "m", "20", "20s", "-1S", "+1S", "1.5S", "123456789n", "é"] {
            assert_eq!(parse_timeout(header.as_bytes()), None, "{header}");
        }
    }
}
