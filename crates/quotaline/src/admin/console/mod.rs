//! The console: its files, and the admin calls that it alone needs. `docs/console.md` describes it for users.

mod activity;
mod explain;

use std::future::ready;

use http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderValue, Method, StatusCode};
use quotaline_policy::Action;

pub(super) use self::activity::{Start, get_activity};
pub(super) use self::explain::{explain_call, get_policy_text};
use crate::transport::{Request, Response, Routes, text};

/// Only our own files run or load, no string is ever parsed as markup, and no other page can frame ours.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// For each file: its path, media type and content.
macro_rules! assets {
    ($($media_type:literal: $($name:literal)+;)+) => {
        &[$($((concat!("/console/", $name), $media_type, include_str!(concat!("assets/", $name))),)+)+]
    };
}

const INDEX: (&str, &str, &str) = ("/", "text/html; charset=utf-8", include_str!("assets/index.html"));
const ASSETS: &[(&str, &str, &str)] = assets! {
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "base.css" "parts.css";
    "text/javascript; charset=utf-8":
        "api.js" "chart.js" "dom.js" "editor.js" "expiry.js" "explain.js" "format.js" "health.js" "history.js"
        "keys.js" "listing.js" "live.js" "main.js" "overview.js" "policies.js" "source.js" "widgets.js";
};

pub(super) fn pages() -> Routes {
    let mut pages = Routes::default();
    for &(path, media_type, content) in ASSETS.iter().chain([&INDEX]) {
        pages.add(path, move |request: Request| ready(file(request.method(), media_type, content)));
    }
    pages
}

fn file(method: &Method, media_type: &'static str, content: &'static str) -> Response {
    if !matches!(*method, Method::GET | Method::HEAD) {
        let mut refusal = text(StatusCode::METHOD_NOT_ALLOWED, "the method must be GET\n");
        refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    let mut response = text(StatusCode::OK, content);
    for (name, value) in [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // So that an upgrade cannot leave a browser with files of two releases.
        (CACHE_CONTROL, "no-cache"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// What a policy does, in words.
fn effects(action: Option<Action>, limits: Vec<String>) -> Vec<String> {
    match action {
        Some(Action::Deny) => vec!["deny".into()],
        Some(Action::Exempt) => vec!["exempt".into()],
        None if limits.is_empty() => vec!["no limit".into()],
        None => limits,
    }
}
