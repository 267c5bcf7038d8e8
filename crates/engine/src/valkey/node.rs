//! The connection to one server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use deadpool_redis::{Connection, Manager, Pool, Runtime};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, FromRedisValue};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// For connecting, and for any question but a batch, whose courier keeps its own time.
const PATIENCE: Duration = Duration::from_secs(1);
/// A connection that has been quiet this long may have died unnoticed. It goes back through the pool,
/// which pings it, because a batch lost on it could never be sent again.
const CHECK_AFTER_IDLE: Duration = Duration::from_secs(1);

/// Holds one multiplexed connection, and does not check one out for each batch: that costs a round trip.
pub(super) struct Node {
    pub address: ConnectionAddr,
    pool: Pool,
    held: Mutex<Option<(Connection, Instant)>>,
    distrusted: AtomicBool,
}

pub(super) struct Checkout {
    pub connection: MultiplexedConnection,
    pub is_new: bool,
}

impl Node {
    pub fn new(info: ConnectionInfo) -> Self {
        let address = info.addr().clone();
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(PATIENCE)).set_response_timeout(None);
        let manager = Manager::new_with_config(info, config).expect("a parsed address needs no more checks");
        let pool = Pool::builder(manager)
            .max_size(1)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(PATIENCE))
            .recycle_timeout(Some(PATIENCE))
            .build()
            .expect("the pool has a runtime for its timeouts");
        Self { address, pool, held: Mutex::new(None), distrusted: AtomicBool::new(false) }
    }

    /// The next checkout connects anew. Replies still due on the old connection can arrive.
    pub fn distrust(&self) {
        self.distrusted.store(true, Relaxed);
    }

    pub async fn checkout(&self) -> Result<Checkout, String> {
        // Each lane that waits its turn at a dead server would otherwise add its own timeout.
        let mut held =
            timeout(PATIENCE, self.held.lock()).await.map_err(|_| self.blame("still connecting"))?;
        if self.distrusted.swap(false, Relaxed) {
            drop(held.take().map(|(connection, _)| Connection::take(connection)));
        }
        let is_new = held.is_none();
        let connection = match held.take().filter(|(_, last_used)| last_used.elapsed() < CHECK_AFTER_IDLE) {
            Some((connection, _)) => connection,
            None => self.pool.get().await.map_err(|error| match error {
                deadpool_redis::PoolError::Backend(cause) => self.blame(cause),
                _ => self.blame("timed out connecting"),
            })?,
        };
        let checkout = Checkout { connection: (*connection).clone(), is_new };
        *held = Some((connection, Instant::now()));
        Ok(checkout)
    }

    /// Sends a command that changes nothing.
    pub async fn ask<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, String> {
        let mut connection = self.checkout().await?.connection;
        let reply = timeout(PATIENCE, command.query_async(&mut connection)).await;
        let reply =
            reply.map_err(|_| self.blame("no reply")).and_then(|it| it.map_err(|error| self.blame(error)));
        reply.inspect_err(|_| self.distrust())
    }

    pub fn blame(&self, cause: impl std::fmt::Display) -> String {
        format!("{}: {cause}", self.address)
    }
}
