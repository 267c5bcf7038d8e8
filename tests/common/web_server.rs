use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;

use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// An HTTP server on loopback that gives every request the same page, and counts them.
pub struct WebServer {
    address: SocketAddr,
    state: Arc<Mutex<(String, usize)>>,
    _task: AbortOnDropHandle<()>,
}

impl WebServer {
    pub async fn start(page: impl Into<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let (address, state) =
            (listener.local_addr().expect("an address"), Arc::new(Mutex::new((page.into(), 0))));
        let shared = Arc::clone(&state);
        let service = service_fn(move |_| {
            let (page, requests) = &mut *shared.lock();
            *requests += 1;
            std::future::ready(Ok::<_, Infallible>(http::Response::new(Full::<bytes::Bytes>::from(
                page.clone(),
            ))))
        });
        let task = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()));
            }
        });
        Self { address, state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn set_page(&self, page: impl Into<String>) {
        self.state.lock().0 = page.into();
    }

    pub fn requests(&self) -> usize {
        self.state.lock().1
    }
}
