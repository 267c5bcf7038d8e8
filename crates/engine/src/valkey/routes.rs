//! Which server holds each partition: always the same one, the primary that the sentinels name, or the
//! owner of the partition's cluster slot.
//!
//! The client library's own cluster connection resends a command after a dropped connection, which
//! could charge a call twice. So the routing is done here, and resends only what is known not to have run.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use parking_lot::Mutex;
use quotaline_core::Partition;
use redis::{ConnectionAddr, ConnectionInfo, RedisConnectionInfo};

use super::discovery;
use super::keys::cluster_slot;
use super::node::Node;
use super::settings::{SettingsError, Topology, ValkeySettings, host_and_port, sibling};

/// A replaced primary takes writes for some seconds more, so errors alone would show a failover late.
const SENTINEL_POLL: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
struct Route {
    node: Option<Arc<Node>>,
    /// Ask again before the next use.
    doubted: bool,
}

impl Route {
    fn server(&self) -> Option<*const Node> {
        self.node.as_ref().map(Arc::as_ptr)
    }
}

pub(super) struct Routes {
    topology: Topology,
    template: ConnectionInfo,
    patience: Duration,
    /// The configured servers: the one node, the sentinels, or the cluster's seeds.
    seeds: Vec<Arc<Node>>,
    table: Mutex<[Route; Partition::COUNT]>,
    /// For each partition, the index of the first one on the same server. Calls read it without a lock.
    shards: [AtomicUsize; Partition::COUNT],
}

impl Routes {
    pub fn new(settings: &ValkeySettings) -> Result<Self, SettingsError> {
        let template = settings.first_node()?;
        let first = match &settings.topology {
            Topology::Sentinel { credentials, .. } => {
                template.clone().set_redis_settings(credentials.add_to(RedisConnectionInfo::default()))
            }
            Topology::Single | Topology::Cluster => template.clone(),
        };
        let mut seeds = vec![Arc::new(Node::new(first.clone(), settings.patience))];
        for address in &settings.nodes {
            let (host, port) = host_and_port(address).ok_or(SettingsError::Node)?;
            seeds.push(Arc::new(Node::new(sibling(&first, host, port), settings.patience)));
        }
        Ok(Self {
            topology: settings.topology.clone(),
            template,
            patience: settings.patience,
            seeds,
            table: Mutex::default(),
            shards: Default::default(),
        })
    }

    pub fn is_cluster(&self) -> bool {
        self.topology == Topology::Cluster
    }

    pub fn shard_of(&self, partition: Partition) -> Partition {
        Partition::all().nth(self.shards[partition.index()].load(Relaxed)).unwrap_or(Partition::FIRST)
    }

    pub async fn node(&self, partition: Partition) -> Result<Arc<Node>, String> {
        match self.route(partition) {
            Route { node: Some(node), doubted: false } => Ok(node),
            // One sentinel's word is not to undo what all of them were asked for.
            Route { node: Some(node), .. } if matches!(self.topology, Topology::Sentinel { .. }) => Ok(node),
            // With nobody to ask, the last known server is the best guess.
            Route { node: last, .. } => self.locate(partition).await.or_else(|error| last.ok_or(error)),
        }
    }

    fn route(&self, partition: Partition) -> Route {
        self.table.lock()[partition.index()].clone()
    }

    /// Doubts the partition's whole shard, as any of its partitions may send the next probe.
    pub fn doubt(&self, partition: Partition) {
        let mut table = self.table.lock();
        let failed = table[partition.index()].server();
        table.iter_mut().filter(|route| route.server() == failed).for_each(|route| route.doubted = true);
    }

    pub fn distrust(&self, partition: Partition) {
        self.doubt(partition);
        self.route(partition).node.inspect(|node| node.distrust());
    }

    pub fn evicts_keys(&self) -> bool {
        self.table.lock().iter().filter_map(|route| route.node.as_ref()).any(|node| node.eviction.is_on())
    }

    async fn locate(&self, partition: Partition) -> Result<Arc<Node>, String> {
        match &self.topology {
            Topology::Single => Ok(self.assign(partition, self.seeds[0].clone())),
            Topology::Sentinel { master, .. } => {
                let questions = self.seeds.iter().map(|sentinel| Box::pin(self.primary_by(sentinel, master)));
                let ((_, primary), _) = select_ok(questions).await?;
                Ok(self.route(partition).node.unwrap_or_else(|| self.assign(partition, primary)))
            }
            Topology::Cluster => {
                let members = self.known_members();
                let questions = members.iter().map(|member| Box::pin(self.learn_owners(member, partition)));
                Ok(select_ok(questions).await?.0)
            }
        }
    }

    async fn primary_by(&self, sentinel: &Node, master: &str) -> Result<(u64, Arc<Node>), String> {
        let (epoch, (host, port)) = discovery::primary(sentinel, master).await?;
        Ok((epoch, self.node_at(&host, port, sentinel)))
    }

    /// Routes every partition, and gives the owner of one. A shard's partitions fail over together, and
    /// if each had to find that out by a probe of its own, they would come back one open time apart.
    async fn learn_owners(&self, member: &Node, wanted: Partition) -> Result<Arc<Node>, String> {
        let mut found = None;
        for (partition, (host, port)) in discovery::owners(member).await? {
            let owner = self.assign(partition, self.node_at(&host, port, member));
            found = found.or((partition == wanted).then_some(owner));
        }
        found.ok_or_else(|| member.blame(format!("no node serves slot {}", cluster_slot(wanted))))
    }

    fn known_members(&self) -> Vec<Arc<Node>> {
        let mut members = self.seeds.clone();
        for node in self.table.lock().iter().filter_map(|route| route.node.as_ref()) {
            if !members.iter().any(|member| Arc::ptr_eq(member, node)) {
                members.push(node.clone());
            }
        }
        members
    }

    /// The server at an address that `informant` gave. An empty host means the informant's own.
    pub fn node_at(&self, host: &str, port: u16, informant: &Node) -> Arc<Node> {
        let host = match &informant.address {
            ConnectionAddr::Tcp(own, _) | ConnectionAddr::TcpTls { host: own, .. } if host.is_empty() => own,
            _ => host,
        };
        let info = sibling(&self.template, host, port);
        let known = self.known_members().into_iter().find(|node| node.address == *info.addr());
        known.unwrap_or_else(|| Arc::new(Node::new(info, self.patience)))
    }

    /// Routes the partition to that server, over the connection that other partitions have to it, if any.
    pub fn assign(&self, partition: Partition, node: Arc<Node>) -> Arc<Node> {
        let mut table = self.table.lock();
        let shared =
            table.iter().filter_map(|route| route.node.clone()).find(|other| other.address == node.address);
        let node = shared.unwrap_or(node);
        table[partition.index()] = Route { node: Some(node.clone()), doubted: false };
        for (route, shard) in table.iter().zip(&self.shards) {
            shard
                .store(table.iter().position(|other| other.server() == route.server()).unwrap_or(0), Relaxed);
        }
        node
    }

    /// Follows the sentinels for as long as the routes are in use. One that was cut off during a failover
    /// still names the old primary, so the latest failover counts and not the quickest answer.
    pub async fn follow_sentinels(routes: Weak<Self>) {
        while let Some(routes) = routes.upgrade() {
            let Topology::Sentinel { master, .. } = &routes.topology else { return };
            let answers = join_all(routes.seeds.iter().map(|sentinel| routes.primary_by(sentinel, master)));
            if let Some((_, primary)) = answers.await.into_iter().flatten().max_by_key(|(epoch, _)| *epoch) {
                routes.assign(Partition::FIRST, primary);
            }
            drop(routes);
            tokio::time::sleep(SENTINEL_POLL).await;
        }
    }
}
