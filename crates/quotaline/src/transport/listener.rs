//! A port's accept loop.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::FutureExt;
use prometheus::IntGauge;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connections;
use super::socket::{Socket, Stream};
use super::tls::Certificates;
use super::{Handler, Workers};
use crate::config::{Address, Listen, TlsFiles};
use crate::throttle::Throttle;

/// Accepting fails mostly for want of file descriptors, which trying again at once would not bring back.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// A bound port that speaks HTTP/1 and HTTP/2.
pub struct Listener {
    name: &'static str,
    address: Address,
    socket: Socket,
    certificates: Option<Arc<Certificates>>,
    listen: Listen,
    warnings: Throttle,
}

impl Listener {
    /// `name` is what logs and metrics call the port, and `listen` gives the bounds of its connections.
    pub fn bind(
        name: &'static str,
        address: &Address,
        tls: Option<&TlsFiles>,
        listen: &Listen,
    ) -> Result<Self> {
        let certificates = tls.map(Certificates::load).transpose();
        let certificates =
            certificates.with_context(|| format!("cannot set up TLS for the {name} listener"))?;
        let socket =
            Socket::bind(address).with_context(|| format!("cannot listen for {name} on {address}"))?;
        Ok(Self {
            name,
            address: socket.address()?,
            socket,
            certificates: certificates.map(Arc::new),
            listen: listen.clone(),
            warnings: Throttle::new(),
        })
    }

    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Serves until `stop`, and then until the calls in flight are done or the grace is over.
    pub async fn serve(
        self,
        handler: Arc<dyn Handler>,
        workers: Workers,
        open: IntGauge,
        stop: CancellationToken,
    ) {
        let listener = self.name;
        let _reloading = self
            .certificates
            .clone()
            .map(|certificates| AbortOnDropHandle::new(tokio::spawn(certificates.follow_files(listener))));
        let connections = Arc::new(Connections::new(handler, self.certificates.clone(), &self.listen));
        let serve = |stream| {
            let (connections, stop) = (Arc::clone(&connections), stop.child_token());
            async move {
                if let Err(error) = connections.serve(stream, stop).await {
                    tracing::debug!(listener, %error, "a connection failed");
                }
            }
        };

        tracing::info!(listener, address = %self.address, "listening");
        let mut tasks = JoinSet::new();
        loop {
            let count = tasks.len();
            open.set(count as i64);
            tokio::select! {
                biased;
                () = stop.cancelled() => break,
                Some(_) = tasks.join_next() => {}
                stream = self.accept(count) => workers.spawn(&mut tasks, serve(stream)),
            }
        }
        // Closing the socket would reset those who have connected and not yet been accepted.
        while let Some(stream) = tokio::task::unconstrained(self.accept(tasks.len())).now_or_never() {
            workers.spawn(&mut tasks, serve(stream));
        }
        drop(self.socket);
        let finished = async { while tasks.join_next().await.is_some() {} };
        if timeout(self.listen.shutdown_grace, finished).await.is_err() {
            tracing::warn!(
                listener,
                connections = tasks.len(),
                "closing connections that outlasted the grace"
            );
        }
    }

    /// With `open` connections at the limit this never ends, and newcomers wait in the system's queue.
    async fn accept(&self, open: usize) -> Stream {
        if open >= self.listen.max_connections {
            if self.warnings.allows(Instant::now()) {
                tracing::warn!(listener = self.name, open, "listen.max_connections is reached");
            }
            return std::future::pending().await;
        }
        loop {
            match self.socket.accept().await {
                Ok(stream) => return stream,
                Err(error) if self.warnings.allows(Instant::now()) => {
                    tracing::warn!(listener = self.name, %error, "cannot accept a connection");
                }
                Err(_) => {}
            }
            sleep(ACCEPT_PAUSE).await;
        }
    }
}

#[cfg(test)]
mod tests;
