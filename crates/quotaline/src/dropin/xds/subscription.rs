//! How to reach the xDS server.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::Stream;
use quotaline_proto::xds::aggregated_discovery_service_client::AggregatedDiscoveryServiceClient;
use quotaline_proto::xds::discovery_request::Node;
use quotaline_proto::xds::{DiscoveryRequest, DiscoveryResponse};
use tonic::metadata::MetadataMap;
use tonic::transport::Endpoint;
use tonic::{Extensions, Request, Streaming};

use crate::config::Address;
use crate::dropin::variables::Variables;
use crate::transport::ClientTls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// By TCP, because gRPC servers hang up on a client that sends HTTP/2 pings this often.
const KEEPALIVE: Duration = Duration::from_secs(10);

pub struct Subscription {
    pub(super) server: Address,
    pub(super) node: Node,
    pub(super) first_pause: Duration,
    pub(super) longest_pause: Duration,
    headers: http::HeaderMap,
    max_message_bytes: usize,
    tls: Option<ClientTls>,
}

impl Subscription {
    pub fn read(variables: &mut Variables) -> Self {
        let address = |text: &str| text.strip_prefix("dns:///").unwrap_or(text).parse().ok();
        let server = variables.read("CONFIG_GRPC_XDS_SERVER_URL", "host:port", address);
        let metadata = variables.text_or("CONFIG_GRPC_XDS_NODE_METADATA", "");
        let metadata = metadata.split(',').filter_map(|pair| pair.split_once('='));
        let mut pause = |name| variables.duration(name).filter(|pause| !pause.is_zero());
        let first_pause = pause("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL")
            .or(pause("CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL"))
            .unwrap_or(Duration::from_millis(250));
        let longest_pause = pause("XDS_CLIENT_BACKOFF_MAX_INTERVAL").unwrap_or(Duration::from_secs(5));
        let max_bytes = variables.parse("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", "a number of bytes");
        Self {
            server: server.unwrap_or(Address::Tcp { host: "localhost".into(), port: 18_000 }),
            node: Node {
                id: variables.text_or("CONFIG_GRPC_XDS_NODE_ID", "default"),
                metadata: Some(prost_types::Struct {
                    fields: metadata.map(|(key, value)| (key.into(), value.into())).collect(),
                }),
            },
            first_pause,
            longest_pause: longest_pause.max(first_pause),
            headers: headers(variables),
            max_message_bytes: max_bytes.filter(|bytes| *bytes > 0).unwrap_or(64 << 20),
            tls: variables.flag("CONFIG_GRPC_XDS_SERVER_USE_TLS").then(|| ClientTls {
                ca: variables.path("CONFIG_GRPC_XDS_SERVER_TLS_CACERT"),
                identity: variables
                    .key_pair("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", "CONFIG_GRPC_XDS_CLIENT_TLS_KEY"),
                server_name: variables.text("CONFIG_GRPC_XDS_SERVER_TLS_SAN"),
            }),
        }
    }

    /// The TLS files are read each time, so a new connection uses renewed ones.
    pub fn endpoint(&self) -> Result<Endpoint> {
        let endpoint = Endpoint::from_shared(match (&self.server, &self.tls) {
            (Address::Unix(_), _) => self.server.to_string(),
            (server, None) => format!("http://{server}"),
            (server, Some(_)) => format!("https://{server}"),
        })?;
        let endpoint = endpoint.tcp_keepalive(Some(KEEPALIVE)).tcp_keepalive_interval(Some(KEEPALIVE));
        let Some(tls) = &self.tls else { return Ok(endpoint) };
        endpoint.tls_config(tls.config()?).context("cannot use the TLS files for xDS")
    }

    pub(super) async fn open(
        &self,
        requests: impl Stream<Item = DiscoveryRequest> + Send + 'static,
    ) -> Result<Streaming<DiscoveryResponse>> {
        let channel = tokio::time::timeout(CONNECT_TIMEOUT, self.endpoint()?.connect()).await??;
        let mut client =
            AggregatedDiscoveryServiceClient::new(channel).max_decoding_message_size(self.max_message_bytes);
        let request =
            Request::from_parts(MetadataMap::from_headers(self.headers.clone()), Extensions::new(), requests);
        Ok(client.stream_aggregated_resources(request).await.map_err(super::describe)?.into_inner())
    }
}

fn headers(variables: &mut Variables) -> http::HeaderMap {
    const NAME: &str = "CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS";
    let header = |(name, value): (String, String)| {
        Some((name.parse::<http::HeaderName>().ok()?, value.trim().parse().ok()?))
    };
    let headers: Option<_> = variables.pairs(NAME, ':').into_iter().map(header).collect();
    headers.unwrap_or_else(|| {
        variables.errors.push(format!("{NAME} holds something that cannot be a header"));
        http::HeaderMap::new()
    })
}
