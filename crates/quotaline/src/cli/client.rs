//! How the commands reach a running server.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use quotaline_proto::v1::rate_limiter_service_client::RateLimiterServiceClient;
use rustls::CertificateError;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::config::{self, Address, Listen};
use crate::transport::ClientTls;

pub type Client = RateLimiterServiceClient<Channel>;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The server's gRPC address: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value_t = Listen::default().grpc)]
    grpc: Address,
    #[command(flatten)]
    link: Link,
}

/// A port of a server.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    /// The flag that gives its address.
    pub flag: &'static str,
    pub port: &'static str,
    pub address: &'a Address,
}

#[derive(Clone, clap::Args)]
pub struct Link {
    /// How long to wait for the answer
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = config::parse_duration)]
    timeout: Duration,
    /// Use TLS and trust the system's authorities; the other --tls flags imply it
    #[arg(long)]
    tls: bool,
    /// Trust the authorities in this PEM file instead
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// The client's certificate, for mutual TLS
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The name in the server's certificate, if that is not the host of its address
    #[arg(long, value_name = "NAME")]
    tls_name: Option<String>,
}

impl Connection {
    /// The same, with time for a call that waits.
    pub fn allowing(&self, wait: Duration) -> Self {
        Self { link: Link { timeout: self.link.timeout + wait, ..self.link.clone() }, ..self.clone() }
    }

    pub fn call<T>(&self, call: impl AsyncFnOnce(Client) -> Result<T, Status>) -> anyhow::Result<T> {
        let target = Target { flag: "--grpc", port: "gRPC", address: &self.grpc };
        self.link.call(target, async |channel| call(Client::new(channel)).await)
    }
}

impl Link {
    /// Connects and runs `call`, all within the timeout.
    pub fn call<T>(
        &self,
        target: Target,
        call: impl AsyncFnOnce(Channel) -> Result<T, Status>,
    ) -> anyhow::Result<T> {
        let exchange = async {
            let channel = self
                .endpoint(target)?
                .connect()
                .await
                .map_err(|error| self.unreachable(target, error.into()))?;
            call(channel).await.map_err(|status| self.refused(target, status))
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(async { tokio::time::timeout(self.timeout, exchange).await });
        // A name that is still being looked up must not outlast the timeout.
        runtime.shutdown_background();
        outcome.with_context(|| format!("no answer from {} within {:?}", target.address, self.timeout))?
    }

    fn uses_tls(&self) -> bool {
        self.tls || self.tls_ca.is_some() || self.tls_cert.is_some() || self.tls_name.is_some()
    }

    fn endpoint(&self, Target { flag, address, .. }: Target) -> anyhow::Result<Endpoint> {
        let scheme = if self.uses_tls() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(match address {
            Address::Tcp { host, port } if host.is_empty() => format!("{scheme}://localhost:{port}"),
            Address::Tcp { .. } => format!("{scheme}://{address}"),
            Address::Unix(_) if self.uses_tls() => return Err(anyhow!("TLS needs a TCP address in {flag}")),
            Address::Unix(_) => address.to_string(),
        })?;
        if !self.uses_tls() {
            return Ok(endpoint);
        }
        let identity = self.tls_cert.clone().zip(self.tls_key.clone());
        let tls = ClientTls { ca: self.tls_ca.clone(), identity, server_name: self.tls_name.clone() };
        endpoint.tls_config(tls.config()?).context("cannot use the --tls flags")
    }

    fn unreachable(&self, Target { flag, address, .. }: Target, error: anyhow::Error) -> anyhow::Error {
        let cause = error.root_cause();
        let io = error.chain().filter_map(|it| it.downcast_ref::<io::Error>()).last();
        let nothing_listens =
            io.is_some_and(|it| matches!(it.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound));
        let (cause, hint) = match io.and_then(|it| it.get_ref()?.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(fault)) => {
                let (cause, hint) = certificate_fault(fault);
                (cause, hint.into())
            }
            _ if nothing_listens => (cause.to_string(), format!("start `quotaline serve`, or check {flag}")),
            _ if self.uses_tls() => {
                (cause.to_string(), format!("check {flag}, and that the server uses TLS there"))
            }
            _ => (cause.to_string(), format!("check {flag}")),
        };
        anyhow!("cannot connect to {address}: {cause}\n  hint: {hint}")
    }

    fn refused(&self, Target { port, address, .. }: Target, status: Status) -> anyhow::Error {
        // The transport's own statuses have a source, and a server of another kind gives these codes.
        if status.source().is_none()
            && !matches!(status.code(), Code::Unimplemented | Code::Unknown | Code::Internal)
        {
            return anyhow!("{}", status.message());
        }
        let flags = if self.uses_tls() { "--tls-cert" } else { "--tls or --tls-ca" };
        let hint = format!("is that Quotaline's {port} port, and does it need {flags}?");
        let error = anyhow::Error::from(status);
        let cause = error.root_cause();
        let cause =
            cause.downcast_ref::<Status>().map_or_else(|| cause.to_string(), |it| it.message().into());
        anyhow!("the call to {address} failed: {cause}\n  hint: {hint}")
    }
}

const MAKE_A_CERTIFICATE: &str = "make the server one that works, with its own names in place of these:
    openssl req -x509 -newkey rsa:2048 -nodes -days 365 -keyout server.key -out server.crt -subj /CN=localhost \\
      -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1";

/// What is wrong with the server's certificate, and a hint.
fn certificate_fault(fault: &CertificateError) -> (String, &'static str) {
    use CertificateError::{BadSignature, ExpiredContext, NotValidForNameContext, Other, UnknownIssuer};
    let (what, hint) = match fault {
        // rustls has no variant of its own for this.
        Other(other) if format!("{other:?}").contains("CaUsedAsEndEntity") => {
            ("is marked as an authority's (CA:TRUE), which a server's may not be".into(), MAKE_A_CERTIFICATE)
        }
        UnknownIssuer | BadSignature => (
            "is not signed by a trusted authority".into(),
            "give --tls-ca the authority's certificate, or the server's own if it is self-signed",
        ),
        NotValidForNameContext { presented, .. } if presented.is_empty() => {
            ("names no host, as it has no subjectAltName".into(), MAKE_A_CERTIFICATE)
        }
        NotValidForNameContext { .. } => {
            (format!("is for another host: {fault}"), "give --tls-name one of its names")
        }
        ExpiredContext { .. } => ("has expired".into(), "renew it, or check this machine's clock"),
        _ => (format!("is refused: {fault}"), MAKE_A_CERTIFICATE),
    };
    (format!("the server's certificate {what}"), hint)
}
