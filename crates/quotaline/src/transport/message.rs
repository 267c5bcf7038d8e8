//! One gRPC message: a flag byte, a length of four bytes, and that much protobuf.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use prost::Message;
use tokio::sync::Semaphore;
use tonic::Status;

/// gRPC's usual limit. It holds over sixty copies of the largest header that Envoy accepts by default.
const MAX_BYTES: usize = 4 * 1024 * 1024;
/// Two bytes of protobuf can decode to a hundred in memory, so the size alone is no bound.
const MAX_FIELDS: u32 = 200_000;
const PREFIX_BYTES: usize = 5;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Bytes for all the requests that have partly arrived. The streams of one connection could hold 16 GiB.
static ROOM: Semaphore = Semaphore::const_new(64 * MAX_BYTES);

/// The protobuf of a body that must hold exactly one message.
pub async fn read(body: impl Body<Data = Bytes> + Unpin) -> Result<Bytes, Status> {
    unframe(read_body(body, wants_more_framed).await?)
}

/// A body that is a message by itself, such as one of JSON.
pub async fn read_unframed(body: impl Body<Data = Bytes> + Unpin) -> Result<Bytes, Status> {
    check_size(body.size_hint().lower().try_into().unwrap_or(usize::MAX))?;
    read_body(body, |so_far| check_size(so_far.len()).map(|_| true)).await
}

/// Whether to go on reading, given what has come.
type WantsMore = fn(&[u8]) -> Result<bool, Status>;

/// Bytes past the declared length end the reading, and `unframe` refuses them.
fn wants_more_framed(so_far: &[u8]) -> Result<bool, Status> {
    Ok(declared_length(so_far)?.is_none_or(|length| so_far.len() <= PREFIX_BYTES + length))
}

fn check_size(bytes: usize) -> Result<usize, Status> {
    let too_many = || format!("the request has {bytes} bytes, and the limit is {MAX_BYTES}");
    if bytes <= MAX_BYTES { Ok(bytes) } else { Err(Status::resource_exhausted(too_many())) }
}

async fn read_body(
    mut body: impl Body<Data = Bytes> + Unpin,
    wants_more: WantsMore,
) -> Result<Bytes, Status> {
    // Nearly always the whole body has come already, in one piece. Then it needs no copy and no timer.
    let first = arrived(&mut body)?;
    // Some clients mark the end with an empty frame of its own.
    let second = if body.is_end_stream() { Bytes::new() } else { arrived(&mut body)? };
    if second.is_empty() && body.is_end_stream() {
        return Ok(first);
    }
    let start = first.chain(second);
    let whole = Box::pin(tokio::time::timeout(READ_TIMEOUT, read_rest(start, body, wants_more, &ROOM))).await;
    whole.map_err(|_| Status::deadline_exceeded("the request took too long to arrive"))?
}

/// The next piece of `body`, or nothing if it has not come yet.
fn arrived(body: &mut (impl Body<Data = Bytes> + Unpin)) -> Result<Bytes, Status> {
    body.frame().now_or_never().flatten().map_or(Ok(Bytes::new()), data)
}

async fn read_rest(
    start: impl Buf,
    mut body: impl Body<Data = Bytes> + Unpin,
    wants_more: WantsMore,
    room: &Semaphore,
) -> Result<Bytes, Status> {
    let take = |bytes: usize| {
        let taken = room.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX));
        taken.map_err(|_| Status::resource_exhausted("too many large requests are arriving at once"))
    };
    let mut taken = take(start.remaining())?;
    let mut whole = BytesMut::new();
    whole.put(start);
    while wants_more(&whole)? {
        let Some(frame) = body.frame().await else { break };
        let piece = data(frame)?;
        taken.merge(take(piece.len())?);
        whole.put(piece);
    }
    Ok(whole.freeze())
}

fn data<E>(frame: Result<Frame<Bytes>, E>) -> Result<Bytes, Status> {
    let frame = frame.map_err(|_| Status::cancelled("the request was broken off"))?;
    Ok(frame.into_data().unwrap_or_default())
}

/// `None` while the prefix is incomplete.
fn declared_length(framed: &[u8]) -> Result<Option<usize>, Status> {
    let Some(&[flag, ref length @ ..]) = framed.first_chunk::<PREFIX_BYTES>() else { return Ok(None) };
    match (flag, u32::from_be_bytes(*length) as usize) {
        (0, length) => check_size(length).map(Some),
        (1, _) => Err(Status::unimplemented("the request is compressed; send it uncompressed")),
        _ => Err(Status::internal("the request is not framed as a gRPC message")),
    }
}

fn unframe(mut framed: Bytes) -> Result<Bytes, Status> {
    if declared_length(&framed)?.is_none_or(|length| framed.len() != PREFIX_BYTES + length) {
        return Err(Status::internal("the request must be exactly one whole gRPC message"));
    }
    framed.advance(PREFIX_BYTES);
    Ok(framed)
}

pub fn decode<M: Message + Default>(protobuf: Bytes) -> Result<M, Status> {
    // A field takes two steps: its tag, and its length or value.
    let mut input = Rationed { rest: protobuf, steps_left: 2 * MAX_FIELDS + 1 };
    let decoded = M::decode(&mut input);
    if input.steps_left == 0 {
        return Err(Status::resource_exhausted(format!("the request has more than {MAX_FIELDS} fields")));
    }
    decoded.map_err(|error| Status::invalid_argument(error.to_string()))
}

/// Input that ends early once the decoder has taken too many steps through it.
struct Rationed {
    rest: Bytes,
    steps_left: u32,
}

impl Buf for Rationed {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        self.rest.advance(count);
        self.steps_left = self.steps_left.saturating_sub(1);
        if self.steps_left == 0 {
            self.rest.clear();
        }
    }

    /// Not a step: prost calls this in a loop after checking the length once.
    fn get_u8(&mut self) -> u8 {
        self.rest.get_u8()
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.rest.split_to(length)
    }
}

pub fn encode(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut framed = Vec::with_capacity(PREFIX_BYTES + length);
    framed.put_u8(0);
    framed.put_u32(length as u32);
    // `encode` would measure the whole message a second time.
    message.encode_raw(&mut framed);
    framed.into()
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures_util::stream;
    use http_body_util::{Full, StreamBody};
    use quotaline_proto::wire::v1::{BatchCheckLimitRequest, CheckLimitRequest};
    use tonic::Code;

    use super::*;

    #[tokio::test]
    async fn a_body_reads_the_same_however_it_is_cut() {
        type Raw = &'static [u8];
        let cases: [(Raw, Result<Raw, Code>); 9] = [
            (b"\0\0\0\0\x02ab", Ok(b"ab")),
            (b"\0\0\0\0\0", Ok(b"")),
            (b"", Err(Code::Internal)),
            (b"\0\0\0", Err(Code::Internal)),
            (b"\0\0\0\0\x02a", Err(Code::Internal)),
            (b"\0\0\0\0\x01a\0\0\0\0\x01b", Err(Code::Internal)),
            (b"{\"domain\": 1}", Err(Code::Internal)),
            (b"\x01\0\0\0\x02ab", Err(Code::Unimplemented)),
            (b"\0\0\x40\0\x01a", Err(Code::ResourceExhausted)),
        ];
        for (body, expected) in cases {
            let expected = expected.map(Bytes::from_static);
            let whole = read(Full::new(Bytes::from_static(body))).await;
            assert_eq!(whole.map_err(|status| status.code()), expected, "{body:?}");
            let bytes = body.chunks(1).map(|byte| Ok::<_, Infallible>(Frame::data(Bytes::from_static(byte))));
            let cut = read(StreamBody::new(stream::iter(bytes))).await;
            assert_eq!(cut.map_err(|status| status.code()), expected, "{body:?}");
        }
    }

    #[tokio::test]
    async fn a_partial_request_takes_room_and_gives_it_back() {
        let start = &b"\0\0\0\0\x02"[..];
        for (bytes, expected) in [(7, Ok(7)), (6, Err(Code::ResourceExhausted))] {
            let room = Semaphore::new(bytes);
            let whole =
                read_rest(start, Full::new(Bytes::from_static(b"ab")), wants_more_framed, &room).await;
            assert_eq!(whole.map(|whole| whole.len()).map_err(|status| status.code()), expected);
            assert_eq!(room.available_permits(), bytes);
        }
    }

    #[test]
    fn decodes_what_it_encodes() {
        let request = CheckLimitRequest { domain: "api".into(), cost: Some(u64::MAX), ..Default::default() };
        assert_eq!(decode::<CheckLimitRequest>(unframe(encode(&request)).unwrap()).unwrap(), request);
        let error = decode::<CheckLimitRequest>(Bytes::from_static(b"\x0a\x09api")).unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        assert!(error.message().contains("domain"), "{error}");
    }

    #[test]
    fn stops_decoding_at_the_limit_of_fields() {
        let batch = |items| decode::<BatchCheckLimitRequest>(b"\x0a\0".repeat(items).into());
        let most = MAX_FIELDS as usize;
        assert_eq!(batch(most).unwrap().requests.len(), most);
        assert_eq!(batch(most + 1).unwrap_err().code(), Code::ResourceExhausted);
    }
}
