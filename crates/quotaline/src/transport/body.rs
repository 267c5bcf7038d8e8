//! The body of every response.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body::{Frame, SizeHint};
use tonic::Status;

#[derive(Debug, Default)]
pub enum Body {
    #[default]
    Empty,
    Whole(Bytes),
    /// A framed gRPC message, which `GrpcOk` follows.
    GrpcMessage(Bytes),
    /// The trailers of a successful gRPC call.
    GrpcOk,
    Stream(tonic::body::Body),
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let (frame, rest) = match &mut *self {
            Self::Empty => return Poll::Ready(None),
            Self::Stream(stream) => return Pin::new(stream).poll_frame(context),
            Self::Whole(data) => (Frame::data(std::mem::take(data)), Self::Empty),
            Self::GrpcMessage(data) => (Frame::data(std::mem::take(data)), Self::GrpcOk),
            Self::GrpcOk => {
                let mut trailers = HeaderMap::with_capacity(1);
                trailers.insert(Status::GRPC_STATUS, const { HeaderValue::from_static("0") });
                (Frame::trailers(trailers), Self::Empty)
            }
        };
        *self = rest;
        Poll::Ready(Some(Ok(frame)))
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Stream(stream) => stream.is_end_stream(),
            Self::Whole(_) | Self::GrpcMessage(_) | Self::GrpcOk => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Whole(data) => SizeHint::with_exact(data.len() as u64),
            // An exact size would cost every call a Content-Length header.
            Self::GrpcMessage(_) | Self::GrpcOk | Self::Stream(_) => SizeHint::default(),
        }
    }
}
