//! Picks the handler of a plain HTTP request by its path.

use std::collections::BTreeMap;
use std::future::ready;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};

use super::{Body, Handler, Peer, Reply, Request, Response};

/// Exact paths, and folders. Any other path gets a 404 that lists them.
#[derive(Default)]
pub struct Routes {
    exact: BTreeMap<String, Box<dyn Handler>>,
    folders: Vec<(&'static str, Box<dyn Handler>)>,
}

impl Routes {
    /// Replaces any handler that `path` had.
    pub fn add(&mut self, path: impl Into<String>, handler: impl Handler) {
        self.exact.insert(path.into(), Box::new(handler));
    }

    /// For every path that starts with `prefix`.
    pub fn add_folder(&mut self, prefix: &'static str, handler: impl Handler) {
        self.folders.push((prefix, Box::new(handler)));
    }
}

impl Handler for Routes {
    fn handle(&self, request: Request) -> Reply {
        self.handle_from(Peer::Unknown, request)
    }

    fn handle_from(&self, peer: Peer, request: Request) -> Reply {
        let path = request.uri().path();
        let folder = || self.folders.iter().find(|(prefix, _)| path.starts_with(prefix)).map(|(_, it)| it);
        if let Some(handler) = self.exact.get(path).or_else(folder) {
            return handler.handle_from(peer, request);
        }
        let folders = self.folders.iter().map(|(prefix, _)| *prefix);
        let paths = self.exact.keys().map(String::as_str).chain(folders).collect::<Vec<_>>().join(", ");
        Box::pin(ready(text(StatusCode::NOT_FOUND, format!("not found; this port serves {paths}\n"))))
    }
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Body::Whole(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
