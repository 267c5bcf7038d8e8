use std::net::SocketAddr;

use bytes::Bytes;
use http::{HeaderMap, Method, request};
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

use super::PATIENCE;

/// One HTTP/1.1 request, on a connection of its own.
#[must_use]
pub struct HttpRequest {
    address: SocketAddr,
    head: request::Builder,
    body: Bytes,
}

#[derive(Debug)]
pub struct HttpReply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl HttpRequest {
    pub fn get(address: SocketAddr, path: &str) -> Self {
        Self { address, head: http::Request::get(path), body: Bytes::new() }
    }

    pub fn post(address: SocketAddr, path: &str, body: impl Into<Bytes>) -> Self {
        Self { address, head: http::Request::post(path), body: body.into() }
    }

    pub fn method(self, method: Method) -> Self {
        Self { head: self.head.method(method), ..self }
    }

    /// The value need not be UTF-8.
    pub fn header(self, name: &str, value: impl AsRef<[u8]>) -> Self {
        Self { head: self.head.header(name, value.as_ref()), ..self }
    }

    pub async fn send(self) -> HttpReply {
        self.try_send().await.expect("an HTTP reply")
    }

    pub async fn try_send(self) -> anyhow::Result<HttpReply> {
        tokio::time::timeout(PATIENCE, self.exchange()).await?
    }

    async fn exchange(self) -> anyhow::Result<HttpReply> {
        let mut request = self.head.body(Full::new(self.body))?;
        request.headers_mut().entry("host").or_insert(self.address.to_string().parse()?);
        let socket = TokioIo::new(TcpStream::connect(self.address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned();
        Ok(HttpReply { status: head.status.as_u16(), headers: head.headers, body })
    }
}

impl HttpReply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().expect("a header of plain text"))
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.body).expect("a body of JSON")
    }
}
