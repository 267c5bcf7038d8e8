//! The HTTP paths for probes and for Prometheus.

use std::future::ready;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use prometheus::{Registry, TextEncoder};
use quotaline_engine::{Engine, Queues};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::transport::{Handler, Routes, text};

/// `draining` is cancelled when the server begins to shut down.
pub fn routes(
    registry: Registry,
    engine: Engine,
    draining: CancellationToken,
    is_ready: watch::Receiver<bool>,
) -> Routes {
    let mut routes = Routes::default();
    routes.add("/metrics", metrics(registry));
    routes.add("/healthz", move |_| ready(text(StatusCode::OK, health_page(engine.queues()))));
    // The store has no say: without it every replica would be taken out at once, though all can answer.
    routes.add("/readyz", move |_| {
        ready(match draining.is_cancelled() {
            false if *is_ready.borrow() => text(StatusCode::OK, "ready\n"),
            false => text(StatusCode::SERVICE_UNAVAILABLE, "waiting for its policies\n"),
            true => text(StatusCode::SERVICE_UNAVAILABLE, "shutting down\n"),
        })
    });
    routes
}

fn health_page(Queues { calls, counters, deepest, longest_wait }: Queues) -> String {
    // A place in flight comes free when its holder is done, which is on no schedule.
    let turn = if longest_wait.is_zero() {
        "none".into()
    } else {
        format!("in {:.1} s", longest_wait.as_secs_f64())
    };
    format!(
        "ok\nwaiting calls: {calls}\nqueues: {counters}\ndeepest queue: {deepest}\nlast scheduled turn: {turn}\n"
    )
}

/// Serves `registry` in Prometheus's text format.
pub fn metrics(registry: Registry) -> impl Handler {
    move |_| {
        let registry = registry.clone();
        // Thousands of series take milliseconds, for which no call should wait.
        let page =
            tokio::task::spawn_blocking(move || TextEncoder::new().encode_to_string(&registry.gather()));
        async {
            let Ok(Ok(page)) = page.await else {
                return text(StatusCode::INTERNAL_SERVER_ERROR, "cannot gather the metrics\n");
            };
            let mut response = text(StatusCode::OK, page);
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(prometheus::TEXT_FORMAT));
            response
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_wait_of_unknown_length_gets_no_figure() {
        let page = |longest_wait| health_page(Queues { calls: 1, counters: 1, deepest: 1, longest_wait });
        assert!(page(Duration::ZERO).ends_with("last scheduled turn: none\n"));
        assert!(page(Duration::from_millis(1500)).ends_with("last scheduled turn: in 1.5 s\n"));
    }
}
