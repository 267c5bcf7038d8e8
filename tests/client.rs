//! The Rust client and its tower layer.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http_body_util::BodyExt;
use quotaline_client::{Admission, Call, Certificate, Client, ClientTlsConfig, Error, Hold, OnOutage};
use quotaline_client::{Outcome, RateLimitLayer, Settled, Settlement};
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceExt;

use crate::common::{HOUR, HttpReply, PATIENCE, Port, Replica, Signal, eventually};

const POLICIES: &str = r#"
[[policy]]
domain = "api"
name = "per-user"
per = ["user"]
limits = ["2/d"]

[[policy]]
domain = "paced"
name = "device"
limits = [{ rate = "1/4s", algorithm = "token-bucket", burst = 1 }]

[[policy]]
domain = "adaptive"
name = "device"
limits = [{ rate = "10/s", algorithm = "token-bucket", adaptive = { floor = "1/s" } }]

[[policy]]
domain = "model"
name = "tokens"
cost_key = "tokens"
limits = ["1000/d"]

[[policy]]
domain = "reports"
name = "running"
limits = [{ in_flight = 1, ttl = "1h" }]
"#;

fn connect(address: SocketAddr, on_outage: OnOutage) -> Client {
    Client::builder(address.to_string(), on_outage).timeout(PATIENCE).build().unwrap()
}

fn start() -> (Replica, Client) {
    let replica = Replica::start(POLICIES);
    let client = connect(replica.grpc(), OnOutage::Deny);
    (replica, client)
}

fn user(name: &str) -> Call {
    Call::new("api").attribute("user", name)
}

async fn used(client: &Client, domain: &str) -> u64 {
    client.quota(Call::new(domain)).await.unwrap().limits[0].used()
}

async fn held(client: &Client, call: Call) -> Hold {
    match client.hold(call).await.unwrap() {
        Admission::Allowed(hold) => hold,
        Admission::Denied(decision) => panic!("{decision:?}"),
    }
}

#[tokio::test]
async fn checks_batches_reads_and_reports() {
    let (_replica, client) = start();
    let first = client.check(user("ann")).await.unwrap();
    assert_eq!((first.is_allowed(), first.remaining(), first.outage()), (true, Some(1), None));

    let results = client.batch([user("ann"), Call::new("nowhere"), user("ann")]).await.unwrap();
    let [Ok(second), Err(Error::Rejected { code: Code::NotFound, .. }), Ok(third)] = &results[..] else {
        panic!("{results:?}")
    };
    assert!(second.is_allowed() && !third.is_allowed());
    assert!(third.retry_after().unwrap() > 23 * HOUR);
    assert_eq!(client.quota(user("ann")).await.unwrap().limits[0].used, Some(2));

    let reply = client.report(Call::new("adaptive"), Outcome::Throttled).await.unwrap();
    assert_eq!(reply.limits[0].rate_in_force, Some(5.0));
}

#[tokio::test]
async fn a_wait_may_outlast_the_timeout() {
    let (replica, patient) = start();
    let client = Client::new(replica.grpc().to_string(), OnOutage::Deny).unwrap();
    assert!(patient.check(Call::new("paced")).await.unwrap().is_allowed());
    // However slow the machine, one of two turns that are 4 s apart is more than the default 1 s away.
    let wait = || client.wait(Call::new("paced"), HOUR);
    let (one, other) = tokio::join!(wait(), wait());
    let (one, other) = (one.unwrap(), other.unwrap());
    assert!(one.is_allowed() && other.is_allowed(), "{one:?} {other:?}");
    assert!(one.waited().max(other.waited()) > Duration::from_secs(1));
    assert!(client.wait(user("ann"), Duration::MAX).await.unwrap().is_allowed());
}

#[tokio::test]
async fn failing_open_hides_no_mistake() {
    let replica = Replica::start(POLICIES);
    let client = connect(replica.grpc(), OnOutage::Allow);
    let error = client.check(Call::new("nowhere")).await.unwrap_err();
    assert!(matches!(&error, Error::Rejected { code: Code::NotFound, message } if message.contains("api")));
    for call in [user("ann").named_cost("typo", 1), user(&"x".repeat(600_000))] {
        assert!(matches!(client.check(call).await, Err(Error::Rejected { .. })));
    }
    assert!(matches!(client.batch(vec![user("ann"); 1001]).await, Err(Error::Rejected { .. })));
    assert!(matches!(client.settle("made-up", Settlement::new()).await, Err(Error::Rejected { .. })));

    for address in ["", ":8081", "127.0.0.1:port", "127.0.0.1:99999", "grpc://127.0.0.1:1", "two words"] {
        assert!(matches!(Client::new(address, OnOutage::Allow), Err(Error::Settings(_))), "{address}");
    }
    let plain = Client::builder("http://127.0.0.1:1", OnOutage::Allow).tls(ClientTlsConfig::new());
    assert!(matches!(plain.build(), Err(Error::Settings(_))));
}

#[tokio::test]
async fn an_outage_is_decided_as_chosen_and_the_client_reconnects() {
    let (mut replica, closed) = start();
    let open = connect(replica.grpc(), OnOutage::Allow);
    assert!(closed.check(user("ann")).await.unwrap().is_allowed());
    replica.kill();
    for (client, allowed) in [(&open, true), (&closed, false)] {
        let batched = client.batch([user("ann")]).await.unwrap().remove(0);
        for decision in [client.check(user("ann")).await.unwrap(), batched.unwrap()] {
            assert_eq!((decision.is_allowed(), decision.outage().is_some()), (allowed, true));
        }
        assert!(matches!(client.quota(user("ann")).await, Err(Error::Outage(_))));
    }
    assert_eq!(held(&open, user("ann")).await.settle(Settlement::new()).await, Ok(Settled::NothingHeld));

    replica.restart();
    eventually("a new connection", async || closed.check(user("bob")).await.unwrap().is_allowed()).await;
}

#[tokio::test]
async fn a_frozen_server_is_an_outage() {
    let replica = Replica::start(POLICIES);
    replica.signal(Signal::SIGSTOP);
    let client =
        Client::builder(replica.grpc().to_string(), OnOutage::Allow).timeout(Duration::from_millis(50));
    let decision = client.build().unwrap().check(user("ann").cost(3)).await.unwrap();
    replica.signal(Signal::SIGCONT);
    assert!(decision.is_allowed() && decision.outage().is_some());
}

#[tokio::test]
async fn tls_trusts_only_the_given_authority() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (ours, stranger) = (certify(), certify());
    let replica = Replica::with(&format!("[tls.grpc]\ncert = 'cert.pem'\nkey = 'key.pem'\n{POLICIES}"))
        .file("cert.pem", ours.cert.pem())
        .file("key.pem", ours.signing_key.serialize_pem())
        .start();
    let builder = |address: String| Client::builder(address, OnOutage::Allow).timeout(PATIENCE);
    let trusting = |pem: String| {
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
        builder(replica.grpc().to_string()).tls(tls)
    };
    let client = trusting(ours.cert.pem()).build().unwrap();
    assert_eq!(client.check(user("ann")).await.unwrap().remaining(), Some(1));
    for untrusting in [trusting(stranger.cert.pem()), builder(format!("https://{}", replica.grpc()))] {
        let result = untrusting.build().unwrap().check(user("ann")).await;
        assert!(matches!(result, Err(Error::Settings(_))), "{result:?}");
    }
}

#[tokio::test]
async fn a_hold_settles_at_its_true_cost_once() {
    let (_replica, client) = start();
    let estimate = || Call::new("model").named_cost("tokens", 400);
    let (first, second) = (held(&client, estimate()).await, held(&client, estimate()).await);
    assert!(matches!(client.hold(estimate()).await, Ok(Admission::Denied(_))));

    let tokens = |cost| Settlement::new().named_cost("tokens", cost);
    assert_eq!(first.settle(tokens(100)).await, Ok(Settled::Now));
    let ticket = second.into_ticket().unwrap();
    assert_eq!(client.settle(&ticket, tokens(50)).await, Ok(Settled::Now));
    assert_eq!(client.settle(&ticket, tokens(0)).await, Ok(Settled::Before));
    assert_eq!(used(&client, "model").await, 150);
}

#[test]
fn a_guard_can_be_dropped_outside_a_runtime_and_after_it() {
    let replica = Replica::start(POLICIES);
    assert!(matches!(Client::new(replica.grpc().to_string(), OnOutage::Deny), Err(Error::Settings(_))));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(async { connect(replica.grpc(), OnOutage::Deny) });

    let hold = runtime.block_on(held(&client, Call::new("reports")));
    assert_eq!(runtime.block_on(used(&client, "reports")), 1);
    drop(hold);
    let next = runtime.block_on(held(&client, Call::new("reports").max_wait(PATIENCE)));
    drop(runtime);
    drop(next);
}

fn layer(client: &Client, domain: &'static str) -> RateLimitLayer {
    RateLimitLayer::new(client.clone(), move |head| Call::new(domain).header("user", &head.headers, "x-user"))
}

fn app(layer: RateLimitLayer) -> Router {
    Router::new().route("/", get(async || "hello")).layer(layer)
}

async fn open(app: &Router, user: &str) -> http::Response<Body> {
    let request = http::Request::get("/").header("x-user", user).body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap()
}

async fn fetch(app: &Router, user: &str) -> HttpReply {
    let (head, body) = open(app, user).await.into_parts();
    let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
    HttpReply { status: head.status.as_u16(), headers: head.headers, body }
}

#[tokio::test]
async fn the_layer_limits_an_axum_router() {
    let (replica, client) = start();
    let app = app(layer(&client, "api"));
    for remaining in ["1", "0"] {
        let reply = fetch(&app, "ann").await;
        assert_eq!((reply.status, &*reply.body), (200, "hello"));
        assert_eq!(reply.header("x-ratelimit-remaining"), Some(remaining));
    }
    let denied = fetch(&app, "ann").await;
    assert_eq!((denied.status, denied.header("content-type")), (429, Some("application/json")));
    assert!(denied.header("retry-after").unwrap().parse::<u64>().unwrap() > 80_000);
    let served: serde_json::Value =
        serde_json::from_str(&replica.check("api", &[("user", "ann")]).await.body).unwrap();
    assert!(denied.json().as_object().unwrap().keys().eq(served.as_object().unwrap().keys()));
    assert_eq!(fetch(&app, "bob").await.status, 200);
}

#[tokio::test]
async fn the_layer_tells_outages_from_mistakes() {
    let (replica, nobody) = (Replica::start(POLICIES), Port::reserve());
    for (address, on_outage, domain, status) in [
        (nobody.address(), OnOutage::Allow, "api", 200),
        (nobody.address(), OnOutage::Deny, "api", 503),
        (replica.grpc(), OnOutage::Allow, "nowhere", 500),
    ] {
        let reply = fetch(&app(layer(&connect(address, on_outage), domain)), "ann").await;
        assert_eq!(reply.status, status);
        assert!(!reply.body.contains("paced"), "{}", reply.body);
    }
}

#[tokio::test]
async fn a_place_is_kept_until_the_response_ends() {
    let (_replica, client) = start();
    let stream = async || Body::from_stream(futures_util::stream::iter(["a", "b"].map(Ok::<_, Infallible>)));
    let app = Router::new().route("/", get(stream)).layer(layer(&client, "reports").in_flight());
    let is_free = async || used(&client, "reports").await == 0;

    let mut body = open(&app, "ann").await.into_body();
    body.frame().await.unwrap().unwrap();
    assert_eq!(fetch(&app, "bob").await.status, 429);
    while body.frame().await.is_some() {}
    eventually("the place of a finished response", is_free).await;

    let abandoned = open(&app, "bob").await;
    assert_eq!((abandoned.status().as_u16(), is_free().await), (200, false));
    drop(abandoned);
    eventually("the place of an abandoned response", is_free).await;
}

#[tokio::test]
async fn the_layer_limits_a_tonic_server() {
    let (_replica, client) = start();
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let endpoint = Endpoint::from_shared(format!("http://{}", incoming.local_addr().unwrap())).unwrap();
    let (_reporter, health) = tonic_health::server::health_reporter();
    tokio::spawn(
        Server::builder().layer(layer(&client, "api")).add_service(health).serve_with_incoming(incoming),
    );

    let mut caller = HealthClient::new(endpoint.connect_lazy());
    for remaining in ["1", "0"] {
        let reply = caller.check(HealthCheckRequest::default()).await.unwrap();
        assert_eq!(reply.metadata().get("x-ratelimit-remaining").unwrap(), remaining);
    }
    let status = caller.check(HealthCheckRequest::default()).await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert!(status.metadata().contains_key("retry-after"));
}

#[tokio::test]
async fn a_connection_that_was_retired_with_a_call_waiting_is_no_outage() {
    let replica = Replica::start(&format!("[listen]\nmax_connection_age = '1s'\n{POLICIES}"));
    let client = connect(replica.grpc(), OnOutage::Deny);
    assert!(client.check(Call::new("reports")).await.unwrap().is_allowed());
    let stays_waiting = client.wait(Call::new("reports"), HOUR);
    let comes_later = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        client.wait(Call::new("api"), HOUR).await.unwrap()
    };
    tokio::select! {
        decision = stays_waiting => panic!("no place was free, yet: {decision:?}"),
        decision = comes_later => assert!(decision.is_allowed(), "{decision:?}"),
    }
}
