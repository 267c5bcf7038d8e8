use std::collections::HashMap;
use std::net::SocketAddr;

use serde_json::{Map, Value};

use super::{HttpRequest, Port, Process, Replica, command, shipped};

/// Where bootstraps expect Quotaline.
const GRPC_PORT: u16 = 8081;
const HTTP_PORT: u16 = 8080;

const RATE_LIMIT_FILTER: &str = "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit";

/// A running Envoy.
///
/// Every socket address of its bootstrap is moved to loopback. Ports 8081 and 8080 become the replica's, and
/// each other port becomes a free one, so a cluster can name one of Envoy's own listeners.
pub struct Envoy {
    process: Process,
    first_listener: u16,
    ports: HashMap<u16, Port>,
}

impl Envoy {
    /// Starts from the text of a bootstrap in YAML.
    #[track_caller]
    pub fn start(bootstrap: &str, replica: &Replica) -> Self {
        Self::start_with_ports(bootstrap, &ports_of(replica))
    }

    /// Starts from a file of this repository, with a rate limit timeout that a busy machine can meet.
    #[track_caller]
    pub fn start_shipped(path: &str, replica: &Replica) -> Self {
        let mut bootstrap = parse(&std::fs::read_to_string(shipped(path)).expect("a shipped file"));
        for_each_object(&mut bootstrap, &mut |object| {
            if object.get("@type").is_some_and(|name| name == RATE_LIMIT_FILTER) {
                object.insert("timeout".into(), "30s".into());
            }
        });
        Self::run(bootstrap, &ports_of(replica))
    }

    /// Starts with these ports of the bootstrap replaced by those of the given servers.
    #[track_caller]
    pub fn start_with_ports(bootstrap: &str, servers: &[(u16, SocketAddr)]) -> Self {
        Self::run(parse(bootstrap), servers)
    }

    #[track_caller]
    fn run(mut bootstrap: Value, servers: &[(u16, SocketAddr)]) -> Self {
        let listeners = bootstrap["static_resources"]["listeners"].as_array().expect("listeners");
        let listeners: Vec<u16> =
            listeners.iter().map(|l| port_of(&l["address"]["socket_address"])).collect();
        let mut ports = HashMap::new();
        for_each_object(&mut bootstrap, &mut |object| {
            let Some(socket) = object.get_mut("socket_address") else { return };
            let written = port_of(socket);
            let address = match servers.iter().find(|(port, _)| *port == written) {
                Some(&(_, address)) => address,
                None => ports.entry(written).or_insert_with(Port::reserve).address(),
            };
            socket["address"] = address.ip().to_string().into();
            socket["port_value"] = address.port().into();
        });

        let mut envoy = command("envoy");
        envoy.args(["--disable-hot-restart", "--concurrency", "1", "--log-level", "warn", "--config-yaml"]);
        envoy.arg(bootstrap.to_string());
        let mut process = Process::spawn(envoy);
        for listener in &listeners {
            process.wait_until_listening(&ports[listener]);
        }
        Self { process, first_listener: listeners[0], ports }
    }

    /// Where a port of the bootstrap has moved to.
    pub fn address(&self, written_port: u16) -> SocketAddr {
        self.ports[&written_port].address()
    }

    /// A request to the first listener.
    pub fn get(&self, path: &str) -> HttpRequest {
        HttpRequest::get(self.address(self.first_listener), path)
    }

    pub fn process(&self) -> &Process {
        &self.process
    }
}

fn ports_of(replica: &Replica) -> [(u16, SocketAddr); 2] {
    [(GRPC_PORT, replica.grpc()), (HTTP_PORT, replica.http())]
}

fn parse(bootstrap: &str) -> Value {
    serde_saphyr::from_str(bootstrap).expect("a bootstrap in YAML")
}

fn port_of(socket: &Value) -> u16 {
    socket["port_value"].as_u64().and_then(|port| port.try_into().ok()).expect("a port_value")
}

fn for_each_object(value: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    match value {
        Value::Object(object) => {
            visit(object);
            object.values_mut().for_each(|inner| for_each_object(inner, visit));
        }
        Value::Array(items) => items.iter_mut().for_each(|inner| for_each_object(inner, visit)),
        _ => {}
    }
}
