//! Connections and migrations.

use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{Any, AnyPool, ConnectOptions, Connection, Executor, SqlSafeStr, Transaction};

use crate::error::{Error, in_time};
use crate::news::Cursor;
use crate::row::Columns;

/// In order. The first is version 1.
const MIGRATIONS: [(&str, &str); 1] = [("records", include_str!("../migrations/0001_records.sql"))];
const MAX_CONNECTIONS: u32 = 4;
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Sqlite,
    Postgres,
}

/// A database of records. It connects when it is first used, and again after a failure.
#[derive(Clone)]
pub struct Records {
    pub(crate) pool: AnyPool,
    kind: Kind,
}

impl Records {
    /// The file is created if it does not exist. Needs a Tokio runtime, like [`Self::postgres`].
    pub fn sqlite(path: &Path) -> Result<Self, Error> {
        let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
        Self::new(Kind::Sqlite, &format!("sqlite:{path}?mode=rwc"))
    }

    pub fn postgres(url: &str) -> Result<Self, Error> {
        Self::new(Kind::Postgres, url)
    }

    fn new(kind: Kind, url: &str) -> Result<Self, Error> {
        sqlx::any::install_default_drivers();
        let options = url.parse::<AnyConnectOptions>()?.disable_statement_logging();
        let pool = AnyPoolOptions::new()
            .max_connections(MAX_CONNECTIONS)
            .acquire_timeout(ACQUIRE_TIMEOUT)
            .acquire_slow_threshold(ACQUIRE_TIMEOUT);
        Ok(Self { pool: pool.connect_lazy_with(options), kind })
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// Creates the tables, or brings them up to date. Call it first, and again after a failure: unlike the
    /// other methods it does not wait for a database that refuses connections, and gives the cause.
    pub async fn prepare(&self) -> Result<(), Error> {
        in_time(async {
            let mut connection = self.pool.connect_options().connect().await?;
            if self.kind == Kind::Sqlite {
                // Readers then never wait for a writer. A commit is still synced to disk before it returns.
                connection.execute("PRAGMA journal_mode = WAL").await?;
            }
            // The future of `run`, which only calls this, is not `Send`.
            migrator().run_direct(None, &mut connection, false).await?;
            Ok(connection.close().await?)
        })
        .await
    }

    /// Waits for the connections in use. An SQLite file is then whole without its `-wal` file.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    /// A transaction that holds the named sequence until it ends, and where that stands.
    pub(crate) async fn hold(&self, sequence: &str) -> Result<(Transaction<'static, Any>, Cursor), Error> {
        let begin = match self.kind {
            Kind::Sqlite => "BEGIN IMMEDIATE",
            // Each statement must see what the last holder wrote, and a replica that is cut off or frozen
            // must not keep the others waiting.
            Kind::Postgres => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '15s'"
            }
        };
        let mut transaction = self.pool.begin_with(begin).await?;
        let row = sqlx::query(
            "UPDATE quotaline_sequences SET last_id = last_id WHERE name = $1 RETURNING last_id, last_at",
        )
        .bind(sequence)
        .fetch_one(&mut *transaction)
        .await?;
        Ok((transaction, Cursor { id: row.number("last_id")?, at: row.time("last_at")? }))
    }
}

fn migrator() -> Migrator {
    let migrations = (1..).zip(MIGRATIONS).map(|(version, (name, sql))| {
        Migration::new(version, name.into(), MigrationType::Simple, sql.into_sql_str(), false)
    });
    let mut migrator = Migrator::with_migrations(migrations.collect());
    // The database may be another program's too.
    migrator.dangerous_set_table_name("quotaline_migrations");
    migrator
}
