use std::fs;
use std::future::ready;

use http::StatusCode;
use rustls::pki_types::PrivateKeyDer;
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio_rustls::TlsConnector;

use super::*;
use crate::transport::text;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const GOAWAY: u8 = 7;

/// Gives the address.
fn start(listen: &Listen, tls: Option<&TlsFiles>, handler: impl Handler) -> String {
    let listener = Listener::bind("test", &Address::loopback(0), tls, listen).unwrap();
    let address = listener.address.to_string();
    let open = IntGauge::new("open", "Open connections.").unwrap();
    tokio::spawn(listener.serve(
        Arc::new(handler),
        Workers::start(2).unwrap(),
        open,
        CancellationToken::new(),
    ));
    address
}

fn answer_ok() -> impl Handler {
    |_| ready(text(StatusCode::OK, "ok"))
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&[0, 0, payload.len() as u8, kind, flags][..], &stream.to_be_bytes(), payload].concat()
}

/// `GET /`, from HPACK's static table, ending its headers and its stream.
fn get(stream: u32) -> Vec<u8> {
    frame(HEADERS, 0x05, stream, b"\x82\x86\x84")
}

/// Whether `stream` is answered before the server says to go away or hangs up.
async fn is_answered(socket: &mut (impl AsyncRead + Unpin), stream: u32) -> bool {
    let mut head = [0; 9];
    while socket.read_exact(&mut head).await.is_ok() {
        let mut payload = vec![0; usize::from(u16::from_be_bytes([head[1], head[2]]))];
        socket.read_exact(&mut payload).await.unwrap();
        match head[3] {
            HEADERS if head[5..] == stream.to_be_bytes() => return true,
            GOAWAY => return false,
            _ => {}
        }
    }
    false
}

async fn ask(socket: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> bool {
    socket.write_all(&[PREFACE, &get(1)].concat()).await.is_ok() && is_answered(socket, 1).await
}

#[tokio::test]
async fn a_burst_of_cancellations_does_not_cost_the_connection() {
    let mut socket = TcpStream::connect(start(&Listen::default(), None, answer_ok())).await.unwrap();
    let cancelled = (1..10_000).step_by(2).flat_map(|id| [get(id), frame(RST_STREAM, 0, id, &[0, 0, 0, 8])]);
    let burst: Vec<u8> = cancelled.chain([get(10_001)]).flatten().collect();
    socket.write_all(&[PREFACE, &burst].concat()).await.unwrap();
    assert!(is_answered(&mut socket, 10_001).await);
}

#[tokio::test]
async fn an_old_connection_is_told_to_go_away_and_still_gets_its_answer() {
    let listen = Listen { max_connection_age: Some(Duration::from_millis(10)), ..Listen::default() };
    let release = Arc::new(Notify::new());
    let released = Arc::clone(&release);
    let slow = move |_| Arc::clone(&released).notified_owned().map(|()| text(StatusCode::OK, "ok"));
    let mut socket = TcpStream::connect(start(&listen, None, slow)).await.unwrap();
    assert!(!ask(&mut socket).await);
    release.notify_one();
    assert!(is_answered(&mut socket, 1).await);
}

#[tokio::test]
async fn a_connection_past_the_limit_waits_for_a_place() {
    let address = start(&Listen { max_connections: 1, ..Listen::default() }, None, answer_ok());
    let mut first = TcpStream::connect(&address).await.unwrap();
    assert!(ask(&mut first).await);
    let mut second = TcpStream::connect(&address).await.unwrap();
    let mut waiting = std::pin::pin!(ask(&mut second));
    assert!(timeout(Duration::from_millis(100), &mut waiting).await.is_err());
    drop(first);
    assert!(waiting.await);
}

#[tokio::test]
async fn mutual_tls_admits_only_clients_of_the_authority() {
    let [server, client, stranger] =
        [(); 3].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let save = |name, pem: String| {
        let path = folder.path().join(name);
        fs::write(&path, pem).unwrap();
        path
    };
    let files = TlsFiles {
        cert: save("tls.crt", server.cert.pem()),
        key: save("tls.key", server.signing_key.serialize_pem()),
        client_ca: Some(save("ca.crt", client.cert.pem())),
        client_name: None,
    };
    let address = start(&Listen::default(), Some(&files), answer_ok());
    let mut roots = RootCertStore::empty();
    roots.add(server.cert.der().clone()).unwrap();

    for (identity, admitted) in [(Some(client), true), (Some(stranger), false), (None, false)] {
        let config =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots.clone());
        let config = match identity {
            None => config.with_no_client_auth(),
            Some(it) => {
                let key = PrivateKeyDer::Pkcs8(it.signing_key.serialize_der().into());
                config.with_client_auth_cert(vec![it.cert.der().clone()], key).unwrap()
            }
        };
        let socket = TcpStream::connect(&address).await.unwrap();
        let handshake = TlsConnector::from(Arc::new(config)).connect("localhost".try_into().unwrap(), socket);
        assert_eq!(ask(&mut handshake.await.unwrap()).await, admitted);
    }
}
