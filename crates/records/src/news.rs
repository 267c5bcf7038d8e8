//! How a replica follows the policies, and keeps a copy of them.

use jiff::Timestamp;
use sqlx::AnyConnection;

use crate::error::{Error, in_time};
use crate::row::{Columns, signed};
use crate::{Records, StoredPolicy};

pub(crate) const CHANGES: &str = "changes";
/// In a copy, where the original's changes stood.
const COPIED: &str = "copied";

/// The last change that someone knows of. The default is before the first.
///
/// Its time tells it from a change with the same number in a database that was replaced or restored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    pub id: u64,
    pub at: Timestamp,
}

impl Cursor {
    pub(crate) async fn read(connection: &mut AnyConnection, sequence: &str) -> sqlx::Result<Self> {
        let query = sqlx::query("SELECT last_id, last_at FROM quotaline_sequences WHERE name = $1");
        let row = query.bind(sequence).fetch_one(connection).await?;
        Ok(Self { id: row.number("last_id")?, at: row.time("last_at")? })
    }

    pub(crate) async fn write(self, connection: &mut AnyConnection, sequence: &str) -> sqlx::Result<()> {
        let query = sqlx::query("UPDATE quotaline_sequences SET last_id = $1, last_at = $2 WHERE name = $3");
        let query = query.bind(signed(self.id)).bind(self.at.as_microsecond()).bind(sequence);
        query.execute(connection).await.map(drop)
    }

    async fn is_in_history(self, connection: &mut AnyConnection) -> sqlx::Result<bool> {
        let query = sqlx::query("SELECT id FROM quotaline_audit WHERE id = $1 AND made_at = $2");
        let query = query.bind(signed(self.id)).bind(self.at.as_microsecond());
        Ok(query.fetch_optional(connection).await?.is_some())
    }
}

/// What has become of the policies since some cursor.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct News {
    pub cursor: Cursor,
    /// These are all the policies, and any other is gone.
    pub complete: bool,
    /// Oldest first, deleted ones too. Some may be newer than `cursor`, and will then come again.
    pub policies: Vec<StoredPolicy>,
}

impl News {
    pub(crate) async fn read(
        connection: &mut AnyConnection,
        known: Option<Cursor>,
        cursor: Cursor,
    ) -> sqlx::Result<Self> {
        let since = match known {
            Some(known) if known == cursor => return Ok(Self { cursor, ..Self::default() }),
            Some(known) if known.is_in_history(connection).await? => known.id,
            _ => 0,
        };
        let policies = sqlx::query("SELECT * FROM quotaline_policies WHERE revision > $1 ORDER BY revision")
            .bind(signed(since))
            .try_map(|row| StoredPolicy::read(&row))
            .fetch_all(connection)
            .await?;
        Ok(Self { cursor, complete: since == 0, policies })
    }
}

impl Records {
    /// Where nothing has changed, this reads one row.
    pub async fn news(&self, known: Option<Cursor>) -> Result<News, Error> {
        in_time(async {
            let mut connection = self.pool.acquire().await?;
            let cursor = Cursor::read(&mut connection, CHANGES).await?;
            Ok(News::read(&mut connection, known, cursor).await?)
        })
        .await
    }

    /// Makes this database a copy of the policies of the one that `news` came from.
    pub async fn copy(&self, news: &News) -> Result<(), Error> {
        let (mut transaction, _) = self.hold(CHANGES).await?;
        if news.complete {
            sqlx::query("DELETE FROM quotaline_policies").execute(&mut *transaction).await?;
            sqlx::query("INSERT INTO quotaline_sequences VALUES ($1, 0, 0) ON CONFLICT DO NOTHING")
                .bind(COPIED)
                .execute(&mut *transaction)
                .await?;
        }
        for policy in &news.policies {
            policy.write(&mut transaction).await?;
        }
        news.cursor.write(&mut transaction, COPIED).await?;
        Ok(transaction.commit().await?)
    }

    /// All that [`Self::copy`] was told. `None` if it was never told all, which differs from no policies.
    pub async fn copied(&self) -> Result<Option<News>, Error> {
        let mut connection = self.pool.acquire().await?;
        match Cursor::read(&mut connection, COPIED).await {
            Err(sqlx::Error::RowNotFound) => Ok(None),
            cursor => Ok(Some(News::read(&mut connection, None, cursor?).await?)),
        }
    }
}
