//! TLS and mutual TLS on the listeners.

use std::sync::Arc;

use quotaline_proto::v1::rate_limiter_service_client::RateLimiterServiceClient;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};

use super::rig::{Authority, Identity};
use crate::common::{HttpRequest, Replica, check_request, eventually};

fn start(authority: &Authority, clients: Option<&Authority>) -> Replica {
    let mutual = if clients.is_some() { "client_ca = 'clients.pem'" } else { "" };
    let table = |name| format!("[tls.{name}]\ncert = 'cert.pem'\nkey = 'key.pem'\n{mutual}\n");
    let policy = "[[policy]]\ndomain = 'api'\nname = 'p'\nlimits = ['1000000/d']";
    let Identity { cert, key } = authority.issue();
    let replica = Replica::with(&(["grpc", "http"].map(table).concat() + policy));
    let replica = replica.file("cert.pem", cert).file("key.pem", key);
    replica.file("clients.pem", clients.map(Authority::pem).unwrap_or_default()).start()
}

fn channel(replica: &Replica, trusted: &Authority, identity: Option<&Identity>) -> Channel {
    let mut tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(trusted.pem()));
    if let Some(Identity { cert, key }) = identity {
        tls = tls.identity(tonic::transport::Identity::from_pem(cert, key));
    }
    Endpoint::from_shared(format!("https://{}", replica.grpc()))
        .unwrap()
        .tls_config(tls)
        .unwrap()
        .connect_lazy()
}

async fn answers(channel: Channel) -> bool {
    RateLimiterServiceClient::new(channel).check_limit(check_request("api", &[])).await.is_ok()
}

async fn https_get(
    replica: &Replica,
    trusted: &Authority,
    identity: Option<&Identity>,
) -> anyhow::Result<()> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(trusted.pem().as_bytes())?)?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    let config = match identity {
        None => builder.with_no_client_auth(),
        Some(Identity { cert, key }) => builder.with_client_auth_cert(
            vec![CertificateDer::from_pem_slice(cert.as_bytes())?],
            PrivateKeyDer::from_pem_slice(key.as_bytes())?,
        )?,
    };
    let socket = TcpStream::connect(replica.http()).await?;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut stream = connector.connect(replica.http().ip().into(), socket).await?;
    stream.write_all(b"GET /healthz HTTP/1.1\r\nhost: a\r\n\r\n").await?;
    let mut status = [0; 12];
    stream.read_exact(&mut status).await?;
    assert_eq!(&status, b"HTTP/1.1 200");
    Ok(())
}

/// Whether a new connection is served by the gRPC listener, and by the HTTP one.
async fn served(replica: &Replica, trusted: &Authority, identity: Option<&Identity>) -> [bool; 2] {
    [answers(channel(replica, trusted, identity)).await, https_get(replica, trusted, identity).await.is_ok()]
}

#[tokio::test]
async fn both_listeners_speak_tls_and_nothing_else() {
    let authority = Authority::named("servers");
    let replica = start(&authority, None);
    assert_eq!(served(&replica, &authority, None).await, [true; 2]);
    assert!(!answers(replica.channel()).await);
    assert!(HttpRequest::get(replica.http(), "/healthz").try_send().await.is_err());
}

#[tokio::test]
async fn with_a_client_authority_only_its_clients_are_served() {
    let [servers, clients] = ["servers", "clients"].map(Authority::named);
    let replica = start(&servers, Some(&clients));
    assert_eq!(served(&replica, &servers, Some(&clients.issue())).await, [true; 2]);
    assert_eq!(served(&replica, &servers, Some(&servers.issue())).await, [false; 2]);
    assert_eq!(served(&replica, &servers, None).await, [false; 2]);
}

#[tokio::test]
async fn changed_certificates_serve_new_connections_and_spare_open_ones() {
    let [old, new] = ["old", "new"].map(Authority::named);
    let (old_client, new_client) = (old.issue(), new.issue());
    let replica = start(&old, Some(&old));
    let open = channel(&replica, &old, Some(&old_client));
    assert!(answers(open.clone()).await);

    let Identity { cert, key } = new.issue();
    replica.write("cert.pem", cert);
    replica.wait_for_log("keeping the old TLS certificates");
    assert_eq!(served(&replica, &old, Some(&old_client)).await, [true; 2]);

    replica.write("key.pem", &key);
    replica.write("clients.pem", new.pem());
    eventually("the new certificates", async || served(&replica, &new, Some(&new_client)).await == [true; 2])
        .await;
    assert_eq!(served(&replica, &new, Some(&old_client)).await, [false; 2]);
    assert!(answers(open).await);
    assert!(!replica.logs().contains(key.lines().nth(1).unwrap()));
}
