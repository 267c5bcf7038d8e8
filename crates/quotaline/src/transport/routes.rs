//! Picks the handler of a plain HTTP request by its path.

use std::collections::BTreeMap;
use std::future::ready;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};

use super::{Body, Handler, Reply, Request, Response};

/// Exact paths. Any other gets a 404 that lists them.
#[derive(Default)]
pub struct Routes(BTreeMap<String, Box<dyn Handler>>);

impl Routes {
    /// Replaces any handler that `path` had.
    pub fn add(&mut self, path: impl Into<String>, handler: impl Handler) {
        self.0.insert(path.into(), Box::new(handler));
    }
}

impl Handler for Routes {
    fn handle(&self, request: Request) -> Reply {
        if let Some(handler) = self.0.get(request.uri().path()) {
            return handler.handle(request);
        }
        let paths = self.0.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        Box::pin(ready(text(StatusCode::NOT_FOUND, format!("not found; this port serves {paths}\n"))))
    }
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::Whole(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
