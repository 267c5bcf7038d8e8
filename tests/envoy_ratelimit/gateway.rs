//! The environment that Envoy Gateway sets, with rules from an xDS server over mutual TLS.

use std::pin::Pin;
use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use prost::Message;
use quotaline_proto::rls::rate_limit_service_client::RateLimitServiceClient;
use quotaline_proto::xds::aggregated_discovery_service_server::{
    AggregatedDiscoveryService, AggregatedDiscoveryServiceServer,
};
use quotaline_proto::xds::{self, DiscoveryRequest, DiscoveryResponse, RateLimitUnit};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tonic::transport::{self, Certificate, ClientTlsConfig, Endpoint, ServerTlsConfig};
use tonic::{Request, Response, Streaming};

use super::rig::*;
use crate::common::*;
use crate::faults::rig::{Authority, Identity};

const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// What Envoy Gateway sets, but for addresses. Its paths are taken from the working directory.
const VARIABLES: &str = "
    RUNTIME_ROOT=data RUNTIME_SUBDIRECTORY=ratelimit RUNTIME_IGNOREDOTFILES=true RUNTIME_WATCH_ROOT=false
    LOG_LEVEL=info USE_STATSD=false FORCE_START_WITHOUT_INITIAL_CONFIG=true
    CONFIG_TYPE=GRPC_XDS_SOTW CONFIG_GRPC_XDS_NODE_ID=envoy-ratelimit CONFIG_GRPC_XDS_SERVER_USE_TLS=true
    CONFIG_GRPC_XDS_CLIENT_TLS_CERT=certs/tls.crt CONFIG_GRPC_XDS_CLIENT_TLS_KEY=certs/tls.key
    CONFIG_GRPC_XDS_SERVER_TLS_CACERT=certs/ca.crt
    GRPC_SERVER_USE_TLS=true GRPC_SERVER_TLS_CERT=certs/tls.crt GRPC_SERVER_TLS_KEY=certs/tls.key
    GRPC_SERVER_TLS_CA_CERT=certs/ca.crt
    USE_PROMETHEUS=true PROMETHEUS_MAPPER_YAML=etc/statsd-exporter/conf.yaml";

#[derive(Clone, Default)]
struct Discovery {
    latest: watch::Sender<Option<DiscoveryResponse>>,
    requests: Arc<Mutex<Vec<DiscoveryRequest>>>,
}

#[tonic::async_trait]
impl AggregatedDiscoveryService for Discovery {
    type StreamAggregatedResourcesStream =
        Pin<Box<dyn Stream<Item = tonic::Result<DiscoveryResponse>> + Send>>;

    async fn stream_aggregated_resources(
        &self,
        request: Request<Streaming<DiscoveryRequest>>,
    ) -> tonic::Result<Response<Self::StreamAggregatedResourcesStream>> {
        let (requests, mut latest) = (Arc::clone(&self.requests), self.latest.subscribe());
        tokio::spawn(request.into_inner().for_each(move |request| {
            requests.lock().extend(request.ok());
            async {}
        }));
        latest.mark_changed();
        let changes = stream::unfold(latest, async |mut latest| {
            latest.changed().await.ok()?;
            let response = latest.borrow_and_update().clone();
            Some((stream::iter(response.map(Ok)), latest))
        });
        Ok(Response::new(changes.flatten().boxed()))
    }
}

/// It has a runtime of its own, so that dropping it cuts its connections as a crash would.
struct XdsServer {
    discovery: Discovery,
    runtime: Option<Runtime>,
}

impl XdsServer {
    fn start(port: &Port, signer: &Authority, clients: &Authority) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let tls = ServerTlsConfig::new()
            .identity(pem(signer.issue()))
            .client_ca_root(Certificate::from_pem(clients.pem()));
        let discovery = Discovery::default();
        wait_for("the last server to leave the port", || (!port.is_listening()).then_some(()));
        let mut server = transport::Server::builder().tls_config(tls).unwrap();
        runtime.spawn(
            server
                .add_service(AggregatedDiscoveryServiceServer::new(discovery.clone()))
                .serve(port.address()),
        );
        Self { discovery, runtime: Some(runtime) }
    }

    /// Sends one limit for each domain, and gives the answer.
    async fn publish(&self, version: &str, domains: &[(&str, u32, RateLimitUnit)]) -> DiscoveryRequest {
        let nonce = format!("nonce-{version}");
        self.discovery.latest.send_replace(Some(DiscoveryResponse {
            version_info: version.into(),
            resources: domains.iter().map(resource).collect(),
            type_url: TYPE_URL.into(),
            nonce: nonce.clone(),
        }));
        self.request_with_nonce(&nonce).await
    }

    async fn request_with_nonce(&self, nonce: &str) -> DiscoveryRequest {
        let find = || self.discovery.requests.lock().iter().find(|it| it.response_nonce == nonce).cloned();
        eventually("a discovery request", async || find().is_some()).await;
        find().unwrap()
    }
}

impl Drop for XdsServer {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn resource(&(domain, requests_per_unit, unit): &(&str, u32, RateLimitUnit)) -> prost_types::Any {
    let rate_limit =
        Some(xds::RateLimitPolicy { unit: unit.into(), requests_per_unit, ..Default::default() });
    let rule = xds::RateLimitDescriptor { key: "user".into(), rate_limit, ..Default::default() };
    let route = xds::RateLimitDescriptor {
        key: "route/*".into(),
        value: "route/*".into(),
        descriptors: vec![rule],
        ..Default::default()
    };
    let config =
        xds::RateLimitConfig { name: domain.into(), domain: domain.into(), descriptors: vec![route] };
    prost_types::Any { type_url: TYPE_URL.into(), value: config.encode_to_vec() }
}

fn pem(Identity { cert, key }: Identity) -> transport::Identity {
    transport::Identity::from_pem(cert, key)
}

fn deployed(authority: &Authority, xds: &Port) -> RatelimitBuilder {
    let Identity { cert, key } = authority.issue();
    Ratelimit::bare()
        .env(VARIABLES)
        .env(&format!("CONFIG_GRPC_XDS_SERVER_URL={xds}"))
        .file("certs/ca.crt", authority.pem())
        .file("certs/tls.crt", cert)
        .file("certs/tls.key", key)
}

/// The [`summary`] of the answer to a call over TLS, or its error's code.
async fn call(
    ratelimit: &Ratelimit,
    authority: &Authority,
    client: Option<Identity>,
    domain: &str,
) -> String {
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.pem()));
    let endpoint =
        Endpoint::from_shared(format!("https://{}", ratelimit.replica.grpc())).unwrap().timeout(PATIENCE);
    let channel = endpoint
        .tls_config(client.map(pem).into_iter().fold(tls, ClientTlsConfig::identity))
        .unwrap()
        .connect_lazy();
    let answer = RateLimitServiceClient::new(channel)
        .should_rate_limit(request(&format!("{domain} route/*=route/*,user=ann")))
        .await;
    answer.map_or_else(|status| format!("{:?}", status.code()), |response| summary(response.get_ref()))
}

#[tokio::test]
async fn it_is_healthy_first_then_applies_refuses_and_outlives_its_xds_server() {
    use RateLimitUnit::{Day, Unknown};
    clear_of_window_edge(DAY, 3 * MINUTE).await;
    let (authority, port, valkey) = (Authority::named("gateway"), Port::reserve(), Valkey::start());
    let ratelimit = deployed(&authority, &port).redis(valkey.port()).start();
    let ask = async |domain| call(&ratelimit, &authority, None, domain).await;
    assert_eq!((ratelimit.health().await, &*ask("a").await), (200, "Unknown"));

    let server = XdsServer::start(&port, &authority, &authority);
    let subscription = server.request_with_nonce("").await;
    assert_eq!((&*subscription.type_url, &*subscription.node.unwrap().id), (TYPE_URL, "envoy-ratelimit"));
    let ack = server.publish("1", &[("a", 5, Day), ("b", 5, Day)]).await;
    assert_eq!((&*ack.version_info, ack.error_detail), ("1", None));
    assert_eq!([ask("a").await, ask("b").await], ["OK: 4", "OK: 4"]);

    server.publish("2", &[("a", 10, Day)]).await;
    assert_eq!([ask("a").await, ask("b").await], ["OK: 8", "OK: -"]);

    let nack = server.publish("3", &[("a", 99, Day), ("b", 5, Unknown)]).await;
    assert_eq!(nack.version_info, "2");
    assert!(nack.error_detail.unwrap().message.contains("b.route/*_route/*.user: unknown unit"));
    assert_eq!(ask("a").await, "OK: 7");

    drop(server);
    assert_eq!((ratelimit.health().await, &*ask("a").await), (200, "OK: 6"));
    // A restarted server counts its versions from the start again.
    let server = XdsServer::start(&port, &authority, &authority);
    assert_eq!(server.request_with_nonce("").await.version_info, "");
    assert_eq!(server.publish("2", &[("a", 20, Day)]).await.error_detail, None);
    assert_eq!(ask("a").await, "OK: 15");

    let page = ratelimit.scrape("/metrics").await;
    let loads =
        ["success", "error"].map(|it| page.metric(&format!("ratelimit_service_config_load_{it}"), &[]));
    assert_eq!(loads, [3.0, 1.0]);
    assert_eq!(
        page.metric("ratelimit_service_rate_limit_total_hits", &[("domain", "a"), ("key2", "user")]),
        5.0
    );
}

#[tokio::test]
async fn it_takes_no_rules_from_a_server_that_a_stranger_signed() {
    let (authority, port) = (Authority::named("gateway"), Port::reserve());
    let server = XdsServer::start(&port, &Authority::named("stranger"), &authority);
    let ratelimit = deployed(&authority, &port).env("FORCE_START_WITHOUT_INITIAL_CONFIG=false").start();
    ratelimit.replica.wait_for_log("UnknownIssuer");
    assert_eq!((ratelimit.health().await, server.discovery.requests.lock().len()), (500, 0));

    drop(server);
    XdsServer::start(&port, &authority, &authority).publish("1", &[]).await;
    assert_eq!(ratelimit.health().await, 200);
}

#[tokio::test]
async fn clients_can_be_held_to_an_authority_and_a_name() {
    let authority = Authority::named("gateway");
    for (name, signer, admitted) in [
        ("127.0.0.1", Some(&authority), true),
        ("envoy.test", Some(&authority), false),
        ("127.0.0.1", Some(&Authority::named("stranger")), false),
        ("127.0.0.1", None, false),
    ] {
        let ratelimit = deployed(&authority, &Port::reserve())
            .file(&format!("{RULES_FOLDER}/rules"), FIVE_A_DAY)
            .env(&format!("CONFIG_TYPE=FILE GRPC_CLIENT_TLS_CACERT=certs/ca.crt GRPC_CLIENT_TLS_SAN={name}"))
            .start();
        let answer = call(&ratelimit, &authority, signer.map(Authority::issue), "d").await;
        assert_eq!(answer == "OK: -", admitted, "{name}: {answer}");
    }
}
