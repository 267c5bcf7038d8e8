//! The store on Valkey or Redis: one node, behind Sentinel, or a Cluster.

mod discovery;
mod eviction;
mod keys;
mod node;
mod routes;
mod script;
mod settings;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::future::BoxFuture;
use quotaline_core::{Partition, Time};
use redis::{Cmd, ErrorKind, RedisError, ServerErrorKind, Value};

use self::keys::KeyNames;
use self::node::Node;
use self::routes::Routes;
use self::script::Answer;
pub use self::settings::{Credentials, SettingsError, Topology, ValkeySettings, ValkeyTls};
use crate::{Batch, Snapshot, Store, StoreError};

/// Enough for a redirect, a script load and a new calendar in a row, and to sit out a short migration.
const MAX_ATTEMPTS: usize = 8;
const MIGRATION_PAUSE: Duration = Duration::from_millis(10);

pub struct ValkeyStore {
    routes: Arc<Routes>,
    names: KeyNames,
    script_hash: String,
    /// The store's time at its last reply.
    last_micros: AtomicU64,
    /// Present if there are sentinels to follow. That starts with the first batch, inside the runtime.
    sentinel_watch: Option<Once>,
}

/// How one attempt at a batch ended, if not with a snapshot.
enum Setback {
    /// Nothing ran, and another attempt may do better.
    Retry(String),
    /// Nothing ran, because the slot's keys are spread over two servers for now.
    Moving(String),
    /// Nothing ran. The slot is on its way to this server, which has to be asked for the exception.
    AskAt(Arc<Node>),
    Failed(StoreError),
}

impl ValkeyStore {
    /// Checks the settings, and connects later.
    pub fn new(settings: ValkeySettings) -> Result<Self, SettingsError> {
        Ok(Self {
            routes: Arc::new(Routes::new(&settings)?),
            names: KeyNames::new(&settings.key_prefix),
            script_hash: redis::Script::new(script::SOURCE).get_hash().into(),
            last_micros: AtomicU64::new(0),
            sentinel_watch: matches!(settings.topology, Topology::Sentinel { .. }).then(Once::new),
        })
    }

    async fn run_batch(&self, partition: Partition, batch: &Batch) -> Result<Snapshot, StoreError> {
        if let Some(watch) = &self.sentinel_watch {
            watch.call_once(|| _ = tokio::spawn(Routes::follow_sentinels(Arc::downgrade(&self.routes))));
        }
        let (mut importer, mut last_error) = (None, StoreError::NotRun("too many redirects".into()));
        for _ in 0..MAX_ATTEMPTS {
            let asking = importer.is_some();
            let node = match importer.take() {
                Some(node) => node,
                None => self.routes.node(partition).await.map_err(StoreError::NotRun)?,
            };
            match self.attempt(&node, asking, partition, batch).await {
                Ok(snapshot) => return Ok(snapshot),
                Err(Setback::Retry(cause)) => last_error = StoreError::NotRun(cause),
                Err(Setback::Moving(cause)) => {
                    last_error = StoreError::Moving(cause);
                    tokio::time::sleep(MIGRATION_PAUSE).await;
                }
                Err(Setback::AskAt(node)) => importer = Some(node),
                Err(Setback::Failed(error)) => {
                    self.routes.doubt(partition);
                    return Err(error);
                }
            }
        }
        Err(last_error)
    }

    async fn attempt(
        &self,
        node: &Arc<Node>,
        asking: bool,
        partition: Partition,
        batch: &Batch,
    ) -> Result<Snapshot, Setback> {
        let mut connection =
            node.checkout().await.map_err(|cause| Setback::Failed(StoreError::NotRun(cause)))?;
        eviction::check_if_due(node);
        let calendar_time = Time::from_micros(self.last_micros.load(Relaxed));
        let command = script::command(&self.script_hash, &self.names, partition, batch, calendar_time);
        let reply = if asking {
            let mut pair = redis::pipe();
            pair.cmd("ASKING").add_command(command);
            connection
                .send_packed_commands(&pair, 0, 2)
                .await
                .map(|mut replies| replies.pop().unwrap_or(Value::Nil))
        } else {
            connection.send_packed_command(&command).await
        };
        let reply = match reply.and_then(Value::extract_error) {
            Ok(reply) => reply,
            Err(error) => return Err(self.diagnose(error, node, partition).await),
        };
        match script::read_reply(&reply, batch) {
            Some(Answer::Ran(snapshot)) => {
                self.last_micros.store(snapshot.now.micros(), Relaxed);
                Ok(snapshot)
            }
            Some(Answer::WrongCalendar(now)) => {
                self.last_micros.store(now.micros(), Relaxed);
                Err(Setback::Retry(node.blame("its clock does not hold still")))
            }
            None => Err(Setback::Failed(StoreError::InDoubt(
                node.blame("a key under our prefix is not a counter"),
            ))),
        }
    }

    async fn diagnose(&self, error: RedisError, node: &Arc<Node>, partition: Partition) -> Setback {
        use ServerErrorKind::{Ask, CrossSlot, Moved, NoScript, ReadOnly, TryAgain};
        let cause = node.blame(&error);
        let redirect = error.redirect_node().and_then(|(address, _)| settings::host_and_port(address));
        let redirect = redirect
            .filter(|_| self.routes.is_cluster())
            .map(|(host, port)| self.routes.node_at(host, port, node));
        match (error.kind(), redirect) {
            (ErrorKind::Server(Ask), Some(importer)) => return Setback::AskAt(importer),
            (ErrorKind::Server(Moved), Some(owner)) => _ = self.routes.assign(partition, owner),
            (ErrorKind::Server(Ask | Moved | CrossSlot), _) => {
                let hint = format!("{cause}; this is a cluster, so set valkey.mode = \"cluster\"");
                return Setback::Failed(StoreError::NotRun(hint));
            }
            (ErrorKind::Server(TryAgain), _) => return Setback::Moving(cause),
            // A demoted primary. Its name may lead to the new one by now.
            (ErrorKind::Server(ReadOnly), _) => self.routes.distrust(partition),
            (ErrorKind::Server(NoScript), _) => {
                if let Err(cause) =
                    node.ask::<()>(Cmd::new().arg("SCRIPT").arg("LOAD").arg(script::SOURCE)).await
                {
                    return Setback::Failed(StoreError::NotRun(cause));
                }
            }
            _ if was_refused(&error) => return Setback::Failed(StoreError::NotRun(cause)),
            _ => {
                node.distrust();
                return Setback::Failed(StoreError::InDoubt(cause));
            }
        }
        Setback::Retry(cause)
    }
}

/// Whether the server turned the script away before it could write.
fn was_refused(error: &RedisError) -> bool {
    const REFUSALS: [&str; 10] = [
        "OOM",
        "LOADING",
        "BUSY",
        "CLUSTERDOWN",
        "MASTERDOWN",
        "MISCONF",
        "NOAUTH",
        "NOPERM",
        "NOREPLICAS",
        "REDIRECT",
    ];
    error.code().is_some_and(|code| REFUSALS.contains(&code))
}

impl Store for ValkeyStore {
    fn run<'a>(
        &'a self,
        partition: Partition,
        batch: &'a Batch,
    ) -> BoxFuture<'a, Result<Snapshot, StoreError>> {
        Box::pin(self.run_batch(partition, batch))
    }

    fn is_partitioned(&self) -> bool {
        self.routes.is_cluster()
    }

    fn shard_of(&self, partition: Partition) -> Partition {
        self.routes.shard_of(partition)
    }

    fn distrust(&self, partition: Partition) {
        self.routes.distrust(partition);
    }

    fn evicts_keys(&self) -> bool {
        self.routes.evicts_keys()
    }
}
