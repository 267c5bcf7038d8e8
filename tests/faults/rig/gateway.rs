use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::common::{Envoy, HttpRequest, Replica};

const LISTENER: u16 = 10_000;
const SERVICE: u16 = 10_001;
const ADMIN: u16 = 9901;
const FIRST_REPLICA: u16 = 9000;

/// An Envoy that spreads its checks over the healthy replicas, and answers 500 if one fails.
#[derive(Clone)]
pub struct Gateway(Arc<Envoy>);

/// How many requests got each HTTP status.
pub type Statuses = BTreeMap<u16, u64>;

impl Gateway {
    /// `timeout` is for each check, in seconds such as `0.02s`.
    pub fn start(replicas: &[Replica], domain: &str, timeout: &str) -> Self {
        let servers: Vec<_> = (FIRST_REPLICA..).zip(replicas.iter().map(Replica::grpc)).collect();
        let limit = json!({ "name": "limit", "typed_config": {
            "@type": filter_type("http.ratelimit.v3.RateLimit"),
            "domain": domain,
            "timeout": timeout,
            "failure_mode_deny": true,
            "rate_limit_service": { "grpc_service": { "envoy_grpc": { "cluster_name": "quotaline" } } },
        } });
        let by_user = json!({ "request_headers": { "header_name": "user", "descriptor_key": "user" } });
        // Envoy limits no route that it answers itself, so a second listener plays the service.
        let to_service = json!({
            "match": { "prefix": "/" },
            "route": { "cluster": "service", "timeout": "60s", "rate_limits": [{ "actions": [by_user] }] },
        });
        let answer = json!({ "match": { "prefix": "/" }, "direct_response": { "status": 200 } });

        let mut quotaline = cluster("quotaline", servers.iter().map(|(port, _)| *port));
        quotaline["http2_protocol_options"] = json!({});
        quotaline["common_lb_config"] = json!({ "healthy_panic_threshold": { "value": 0 } });
        quotaline["health_checks"] = json!([{
            "grpc_health_check": {},
            "timeout": "60s",
            "interval": "0.05s",
            "no_traffic_interval": "0.05s",
            "unhealthy_threshold": 1,
            "healthy_threshold": 1,
        }]);
        let bootstrap = json!({
            "admin": { "address": address(ADMIN) },
            "static_resources": {
                "listeners": [listener(LISTENER, Some(limit), to_service), listener(SERVICE, None, answer)],
                "clusters": [quotaline, cluster("service", [SERVICE])],
            },
        });
        Self(Arc::new(Envoy::start_with_ports(&bootstrap.to_string(), &servers)))
    }

    pub async fn request(&self, user: &str) -> u16 {
        self.0.get("/").header("user", user).send().await.status
    }

    /// Each of `callers` makes requests for as long as `go_on` holds for the number that it has made.
    pub async fn requests(
        self,
        user: &'static str,
        callers: usize,
        go_on: impl Fn(u64) -> bool + Clone + Send + 'static,
    ) -> Statuses {
        let caller = |_| {
            let (gateway, go_on) = (self.clone(), go_on.clone());
            async move {
                let mut statuses = Vec::new();
                while go_on(statuses.len() as u64) {
                    statuses.push(gateway.request(user).await);
                    tokio::time::sleep(std::time::Duration::from_millis(5)).await;
                }
                statuses
            }
        };
        let mut statuses = Statuses::new();
        for status in (0..callers).map(caller).collect::<JoinSet<_>>().join_all().await.concat() {
            *statuses.entry(status).or_default() += 1;
        }
        statuses
    }

    /// One of Envoy's figures for the replicas, such as `upstream_cx_total`.
    pub async fn stat(&self, name: &str) -> u64 {
        let path = format!("/stats?filter=cluster.quotaline.{name}$");
        let line = HttpRequest::get(self.0.address(ADMIN), &path).send().await.body;
        line.split_whitespace().last().and_then(|number| number.parse().ok()).expect("a figure of Envoy's")
    }
}

fn address(port: u16) -> Value {
    json!({ "socket_address": { "address": "127.0.0.1", "port_value": port } })
}

fn filter_type(name: &str) -> String {
    format!("type.googleapis.com/envoy.extensions.filters.{name}")
}

fn listener(port: u16, filter: Option<Value>, route: Value) -> Value {
    let router =
        json!({ "name": "router", "typed_config": { "@type": filter_type("http.router.v3.Router") } });
    let manager = json!({
        "@type": filter_type("network.http_connection_manager.v3.HttpConnectionManager"),
        "stat_prefix": "gateway",
        "route_config": { "virtual_hosts": [{ "name": "all", "domains": ["*"], "routes": [route] }] },
        "http_filters": filter.into_iter().chain([router]).collect::<Vec<_>>(),
    });
    let filters = json!([{ "name": "http", "typed_config": manager }]);
    json!({ "address": address(port), "filter_chains": [{ "filters": filters }] })
}

fn cluster(name: &str, ports: impl IntoIterator<Item = u16>) -> Value {
    let endpoints: Vec<_> =
        ports.into_iter().map(|port| json!({ "endpoint": { "address": address(port) } })).collect();
    json!({
        "name": name,
        "connect_timeout": "60s",
        "load_assignment": { "cluster_name": name, "endpoints": [{ "lb_endpoints": endpoints }] },
    })
}
