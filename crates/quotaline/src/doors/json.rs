//! Quotaline's own protocol as JSON, on the HTTP port.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, StatusCode};

use super::{check, forward_auth, pacing};
use crate::limiter::{Door, Limiter};
use crate::transport::json::{self, openapi};
use crate::transport::{Boxed, Routes};

pub fn add_routes(routes: &mut Routes, limiter: &Arc<Limiter>) {
    let mut methods = Vec::new();
    // A macro, since a function cannot yet ask that the future of an async closure be `Send`.
    macro_rules! serve {
        ($path:literal, $name:literal, $door:expr, $method:path) => {
            let limiter = Arc::clone(limiter);
            let handler = move |request| {
                let snapshot = limiter.snapshot();
                json::unary(request, move |input, timing| async move {
                    let output = $method(&snapshot, input, timing).await;
                    snapshot.metrics().time_request($door, timing);
                    output
                })
            };
            routes.add($path, Boxed(handler));
            methods.push(($path, $name));
        };
    }
    let checker = Arc::clone(limiter);
    let check_limit = move |request| {
        let snapshot = checker.snapshot();
        json::unary(request, move |input, timing| check::check_limit(snapshot, input, timing))
    };
    routes.add("/v1/check", Boxed(check_limit));
    methods.push(("/v1/check", "CheckLimit"));
    serve!("/v1/batch", "BatchCheckLimit", Door::Batch, check::batch_check_limit);
    serve!("/v1/quota", "GetQuota", Door::Quota, check::get_quota);
    serve!("/v1/settle", "Settle", Door::Settle, pacing::settle);
    serve!("/v1/report", "Report", Door::Report, pacing::report);

    let mut document = openapi::document("Quotaline", "RateLimiterService", &methods);
    forward_auth::describe(&mut document["paths"]);
    let page = Bytes::from(format!("{document:#}\n"));
    routes.add("/v1/openapi.json", move |_| {
        ready(json::response(StatusCode::OK, HeaderMap::new(), page.clone()))
    });
}
