//! One connection's life: handshake, calls, retirement.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

use super::Handler;
use super::plain_writes::PlainWrites;
use super::socket::{Peer, Stream};
use super::tls::Certificates;
use crate::config::Listen;

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For an HTTP/2 preface, or an HTTP/1 request's head including the idle time before it. Gateways keep
/// idle connections for 60 to 120 s, and a request can be lost if we are the first to close one.
const HEAD_TIMEOUT: Duration = Duration::from_secs(130);
/// Above the 60 KiB that Envoy lets a client send, which a gateway may pass on whole.
const MAX_HEAD_BYTES: u32 = 96 * 1024;
const MAX_STREAMS: u32 = 4096;
/// h2 also ends a connection whose small unread DATA frames, at 256 bytes each, pass half of this.
const CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS * 1024;
/// Envoy cancels every call that passes its 20 ms timeout, so a short stall leaves thousands of reset
/// streams waiting. h2's default would end the connection at 20.
const MAX_RESET_STREAMS: usize = 65_536;
/// A connection that has not yet sent a byte cannot be told to go away, only cut. A new one gets this
/// long to speak.
const MIN_AGE: Duration = Duration::from_millis(250);
/// How often a retired connection looks whether its last call has been answered.
const RETIRED_POLL: Duration = Duration::from_secs(1);

/// What the connections of one listener have in common.
pub struct Connections {
    http: auto::Builder<TokioExecutor>,
    handler: Arc<dyn Handler>,
    certificates: Option<Arc<Certificates>>,
    max_age: Option<Duration>,
    grace: Duration,
}

impl Connections {
    pub fn new(handler: Arc<dyn Handler>, certificates: Option<Arc<Certificates>>, listen: &Listen) -> Self {
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES as usize);
        http.http2()
            .auto_date_header(false)
            .max_header_list_size(MAX_HEAD_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .max_pending_accept_reset_streams(MAX_RESET_STREAMS)
            .max_local_error_reset_streams(MAX_RESET_STREAMS);
        Self { http, handler, certificates, max_age: listen.max_connection_age, grace: listen.shutdown_grace }
    }

    /// Serves until the peer leaves or, after `stop` or at its age, the calls in flight are done.
    pub async fn serve(
        &self,
        stream: Stream,
        stop: CancellationToken,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let stream = super::socket::adopt(stream)?;
        let peer = Peer::of(&stream);
        let stream = match &self.certificates {
            None => Either::Left(stream),
            Some(certificates) => {
                let handshake = timeout(TLS_HANDSHAKE_TIMEOUT, certificates.acceptor().accept(stream));
                let stream = Box::new(Box::pin(handshake).await??);
                certificates.check_client(stream.get_ref().1)?;
                Either::Right(stream)
            }
        };
        // Each call holds a clone until it has its answer.
        let calls = Arc::new(());
        let service = service_fn(|request| {
            let call = Arc::clone(&calls);
            self.handler.handle_from(peer, request).map(move |response| {
                drop(call);
                Ok::<_, Infallible>(response)
            })
        });
        let mut connection = pin!(self.http.serve_connection(TokioIo::new(PlainWrites(stream)), service));
        tokio::select! {
            biased;
            outcome = &mut connection => return outcome,
            () = self.retirement(stop) => connection.as_mut().graceful_shutdown(),
        }
        // A call may wait for its turn for longer than the grace. At shutdown the listener bounds this.
        while Arc::strong_count(&calls) > 1 {
            if let Ok(outcome) = timeout(RETIRED_POLL, &mut connection).await {
                return outcome;
            }
        }
        timeout(self.grace, connection).await?
    }

    async fn retirement(&self, stop: CancellationToken) {
        let opened = Instant::now();
        match self.max_age {
            // Up to a tenth early, so that connections opened together do not all leave together.
            Some(age) => _ = stop.run_until_cancelled(sleep(age.mul_f64(rand::random_range(0.9..1.0)))).await,
            None => stop.cancelled().await,
        }
        sleep_until(opened + MIN_AGE).await;
    }
}
