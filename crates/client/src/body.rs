//! The body of a limited service's response.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::Hold;

pin_project_lite::pin_project! {
    /// The service's own body, which keeps the call's place in flight until it ends, or a refusal's.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        served: Option<B>,
        hold: Option<Hold>,
        refusal: Option<Bytes>,
    }
}

impl<B> ResponseBody<B> {
    pub(crate) fn served(body: B, hold: Option<Hold>) -> Self {
        Self { served: Some(body), hold, refusal: None }
    }

    pub(crate) fn refusal(text: String) -> Self {
        Self { refusal: (!text.is_empty()).then(|| text.into()), ..Self::default() }
    }
}

impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { served: None, hold: None, refusal: None }
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let this = self.project();
        let Some(mut body) = this.served.as_pin_mut() else {
            return Poll::Ready(this.refusal.take().map(|text| Ok(Frame::data(text))));
        };
        let frame = ready!(body.as_mut().poll_frame(context));
        if body.is_end_stream() || !matches!(&frame, Some(Ok(frame)) if frame.is_data()) {
            *this.hold = None;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.served.as_ref().map_or(self.refusal.is_none(), Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let refusal = || SizeHint::with_exact(self.refusal.as_ref().map_or(0, |text| text.len() as u64));
        self.served.as_ref().map_or_else(refusal, Body::size_hint)
    }
}
