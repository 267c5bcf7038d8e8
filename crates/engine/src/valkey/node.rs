//! The connection to one server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use deadpool_redis::{Connection, Manager, Pool, Runtime};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ConnectionAddr, ConnectionInfo, FromRedisValue};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::eviction::Eviction;

/// A connection that has been quiet this long may have died unnoticed. It goes back through the pool,
/// which pings it, because a batch lost on it could never be sent again.
const CHECK_AFTER_IDLE: Duration = Duration::from_secs(1);

/// Holds one multiplexed connection, and does not check one out for each batch: that costs a round trip.
pub(super) struct Node {
    pub address: ConnectionAddr,
    pub eviction: Eviction,
    patience: Duration,
    pool: Pool,
    held: Mutex<Option<(Connection, Instant)>>,
    distrusted: AtomicBool,
}

impl Node {
    pub fn new(info: ConnectionInfo, patience: Duration) -> Self {
        let address = info.addr().clone();
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(Some(patience)).set_response_timeout(None);
        let manager = Manager::new_with_config(info, config).expect("a parsed address needs no more checks");
        let pool = Pool::builder(manager)
            .max_size(1)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(patience))
            .recycle_timeout(Some(patience))
            .build()
            .expect("the pool has a runtime for its timeouts");
        Self {
            address,
            eviction: Eviction::default(),
            patience,
            pool,
            held: Mutex::new(None),
            distrusted: AtomicBool::new(false),
        }
    }

    /// The next checkout connects anew. Replies still due on the old connection can arrive.
    pub fn distrust(&self) {
        self.distrusted.store(true, Relaxed);
    }

    pub async fn checkout(&self) -> Result<MultiplexedConnection, String> {
        // Each lane that waits its turn at a dead server would otherwise add its own timeout.
        let mut held =
            timeout(self.patience, self.held.lock()).await.map_err(|_| self.blame("still connecting"))?;
        if self.distrusted.swap(false, Relaxed) {
            drop(held.take().map(|(connection, _)| Connection::take(connection)));
        }
        let connection = match held.take().filter(|(_, last_used)| last_used.elapsed() < CHECK_AFTER_IDLE) {
            Some((connection, _)) => connection,
            None => self.pool.get().await.map_err(|error| match error {
                deadpool_redis::PoolError::Backend(cause) => self.blame(cause),
                _ => self.blame("timed out connecting"),
            })?,
        };
        let checkout = (*connection).clone();
        *held = Some((connection, Instant::now()));
        Ok(checkout)
    }

    /// Sends a command that changes nothing.
    pub async fn ask<T: FromRedisValue>(&self, command: &redis::Cmd) -> Result<T, String> {
        let mut connection = self.checkout().await?;
        let reply = timeout(self.patience, command.query_async(&mut connection)).await;
        // An error with a code is the server's own, and came over a sound connection.
        if !reply.as_ref().is_ok_and(|reply| reply.as_ref().err().is_none_or(|error| error.code().is_some()))
        {
            self.distrust();
        }
        reply.map_err(|_| self.blame("no reply"))?.map_err(|error| self.blame(error))
    }

    /// Every error's text comes through here. A server that does not know a command quotes its
    /// arguments, and those of a login hold the password.
    pub fn blame(&self, cause: impl std::fmt::Display) -> String {
        let mut text = format!("{}: {cause}", self.address);
        text.truncate(text.find(", with args").unwrap_or(text.len()));
        text
    }
}
