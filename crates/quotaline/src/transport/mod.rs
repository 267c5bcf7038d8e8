//! Sockets, TLS, HTTP connections and gRPC framing. Nothing here knows about limits.

mod body;
mod client_tls;
mod connection;
pub mod grpc;
pub mod json;
mod listener;
mod message;
mod plain_writes;
mod routes;
mod socket;
mod tls;
mod workers;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;

pub use body::Body;
pub use client_tls::ClientTls;
pub use listener::Listener;
pub use routes::{Routes, text};
pub use socket::Peer;
pub use workers::Workers;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<Body>;
/// Boxed, so that each call's task is as small as its own method needs, not as the largest does.
pub type Reply = BoxFuture<'static, Response>;

/// What a listener serves.
pub trait Handler: Send + Sync + 'static {
    /// Runs on the connection's task, so all real work belongs in the returned future.
    fn handle(&self, request: Request) -> Reply;

    /// What a listener calls. A handler that cares who is asking takes this over.
    fn handle_from(&self, _peer: Peer, request: Request) -> Reply {
        self.handle(request)
    }
}

/// A handler that boxes its own future, which a plain closure would box again.
pub struct Boxed<F>(pub F);

impl<F: Fn(Request) -> Reply + Send + Sync + 'static> Handler for Boxed<F> {
    fn handle(&self, request: Request) -> Reply {
        (self.0)(request)
    }
}

impl<F, R> Handler for F
where
    F: Fn(Request) -> R + Send + Sync + 'static,
    R: Future<Output = Response> + Send + 'static,
{
    fn handle(&self, request: Request) -> Reply {
        Box::pin(self(request))
    }
}
