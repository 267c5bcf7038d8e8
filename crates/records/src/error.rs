//! Why the database did not do what was asked.

use std::time::Duration;

use sqlx::migrate::MigrateError;

/// A database that is frozen, or cut off with its sockets open, fails a call after this long.
const TIMEOUT: Duration = Duration::from_secs(20);

/// No message holds the database's URL or its password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Database(sqlx::Error),
    #[error("it did not answer in time")]
    Timeout,
    #[error("a later release of Quotaline has changed its tables, to version {0}")]
    TooNew(i64),
    #[error("its tables cannot be set up: {0}")]
    Migration(MigrateError),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => Self::Timeout,
            error => Self::Database(error),
        }
    }
}

impl From<MigrateError> for Error {
    fn from(error: MigrateError) -> Self {
        match error {
            MigrateError::VersionMissing(version) => Self::TooNew(version),
            error => Self::Migration(error),
        }
    }
}

pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::time::timeout(TIMEOUT, work).await.unwrap_or(Err(Error::Timeout))
}
