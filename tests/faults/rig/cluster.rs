use super::{says, wait_for_copy};
use crate::common::{Port, Valkey, wait_for};

const SLOTS: usize = 16_384;
/// So long that a busy machine causes no failover.
const NODE_TIMEOUT_MS: &str = "120000";

/// Three shards with equal ranges of slots, and a standby for the first.
pub struct Cluster {
    pub nodes: Vec<Valkey>,
    _buses: [Port; 4],
}

impl Cluster {
    pub const SHARDS: usize = 3;
    /// Its place among the nodes.
    pub const STANDBY: usize = 3;

    pub fn start(program: &str) -> Self {
        Self::start_with(program, |_| Vec::new())
    }

    /// `more` gives further arguments for each node.
    pub fn start_with(program: &str, more: impl Fn(usize) -> Vec<String>) -> Self {
        let buses = [(); 4].map(|()| Port::reserve());
        let start = |(index, bus): (usize, &Port)| {
            let options = format!(
                "--cluster-enabled yes --cluster-port {} --cluster-node-timeout {NODE_TIMEOUT_MS} \
                 --cluster-ping-interval 100 --cluster-require-full-coverage no \
                 --cluster-allow-replica-migration no --repl-diskless-sync-delay 0",
                bus.number()
            );
            let more = more(index);
            let arguments: Vec<&str> = options.split(' ').chain(more.iter().map(String::as_str)).collect();
            Valkey::start_program(program, &arguments)
        };
        let nodes: Vec<Valkey> = buses.iter().enumerate().map(start).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.run::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < Self::SHARDS {
                let [first, beyond] = [index, index + 1].map(|shard| shard * SLOTS / Self::SHARDS);
                node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first.to_string(), &(beyond - 1).to_string()]);
            }
            let [port, bus] = [nodes[0].port(), &buses[0]].map(|port| port.number().to_string());
            node.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus]);
        }
        let cluster = Self { nodes, _buses: buses };
        cluster.wait_until_all_say(&["CLUSTER", "INFO"], "cluster_slots_ok:16384");
        cluster.wait_until_all_say(&["CLUSTER", "INFO"], "cluster_state:ok");
        cluster.nodes[Self::STANDBY].run::<()>(&["CLUSTER", "REPLICATE", &cluster.id(0)]);
        cluster.wait_until_all_say(&["CLUSTER", "NODES"], "slave");
        wait_for_copy(&cluster.nodes[0], &cluster.nodes[Self::STANDBY]);
        cluster
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].run(&["CLUSTER", "MYID"])
    }

    fn living(&self) -> impl Iterator<Item = &Valkey> {
        self.nodes.iter().filter(|node| node.port().is_listening())
    }

    pub fn wait_until_all_say(&self, command: &[&str], text: &str) {
        wait_for(text, || self.living().all(|node| says(node, command, text)).then_some(()));
    }

    /// Kills a node, and waits until the others agree that it has failed.
    pub fn kill(&mut self, node: usize) {
        self.nodes[node].kill();
        self.set_node_timeout("1000");
        self.wait_until_all_say(&["CLUSTER", "NODES"], "master,fail ");
    }

    /// Waits until the living nodes serve, and makes them patient again.
    pub fn settle(&self) {
        self.wait_until_all_say(&["CLUSTER", "INFO"], "cluster_state:ok");
        self.set_node_timeout(NODE_TIMEOUT_MS);
    }

    fn set_node_timeout(&self, millis: &str) {
        self.living().for_each(|node| node.run(&["CONFIG", "SET", "cluster-node-timeout", millis]));
    }

    /// The slots in which a node has keys.
    pub fn slots_in_use(&self, node: usize) -> Vec<String> {
        let keys: Vec<String> = self.nodes[node].run(&["KEYS", "*"]);
        let mut tags: Vec<&str> = keys.iter().filter_map(|key| key.split(['{', '}']).nth(1)).collect();
        tags.sort_unstable();
        tags.dedup();
        tags.iter().map(|tag| self.nodes[node].run::<u16>(&["CLUSTER", "KEYSLOT", tag]).to_string()).collect()
    }

    /// Begins to move a slot key by key, as `valkey-cli --cluster reshard` does, and moves a few.
    pub fn begin_move(&self, slot: &str, from: usize, to: usize) {
        self.nodes[to].run::<()>(&["CLUSTER", "SETSLOT", slot, "IMPORTING", &self.id(from)]);
        self.nodes[from].run::<()>(&["CLUSTER", "SETSLOT", slot, "MIGRATING", &self.id(to)]);
        self.move_some_keys(slot, from, to);
    }

    pub fn finish_move(&self, slot: &str, from: usize, to: usize) {
        while self.move_some_keys(slot, from, to) {}
        for node in [to, from] {
            self.nodes[node].run::<()>(&["CLUSTER", "SETSLOT", slot, "NODE", &self.id(to)]);
        }
    }

    /// Says whether there were any.
    fn move_some_keys(&self, slot: &str, from: usize, to: usize) -> bool {
        let keys: Vec<String> = self.nodes[from].run(&["CLUSTER", "GETKEYSINSLOT", slot, "4"]);
        let port = self.nodes[to].port().number().to_string();
        for key in &keys {
            self.nodes[from].run::<()>(&["MIGRATE", "127.0.0.1", &port, key, "0", "60000"]);
        }
        !keys.is_empty()
    }
}
