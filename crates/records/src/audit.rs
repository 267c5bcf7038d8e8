//! The audit trail.

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::Records;
use crate::error::{Error, in_time};
use crate::row::{Columns, signed};

/// The outcome of what has happened.
pub const DONE: &str = "done";
/// The outcome of an intent that has not been concluded.
pub const PENDING: &str = "pending";

/// Who makes a change, and why.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Author {
    /// The name of a token.
    pub actor: String,
    pub on_behalf_of: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Put,
    Delete,
    Expire,
    Reset,
    SetUsage,
}

impl Action {
    /// As it is stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Delete => "delete",
            Self::Expire => "expire",
            Self::Reset => "reset",
            Self::SetUsage => "set-usage",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AuditEntry {
    pub id: u64,
    pub at: Timestamp,
    pub author: Author,
    /// The name of an [`Action`].
    pub action: String,
    pub domain: String,
    /// A policy's name, or a description of counters.
    pub target: String,
    pub before: String,
    pub after: String,
    pub expires_at: Option<Timestamp>,
    pub outcome: String,
}

/// Text that is empty lets everything through.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub domain: String,
    pub target: String,
    pub older_than: Option<u64>,
}

impl AuditEntry {
    fn read(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            id: row.number("id")?,
            at: row.time("made_at")?,
            author: Author {
                actor: row.try_get("actor")?,
                on_behalf_of: row.try_get("on_behalf_of")?,
                reason: row.try_get("reason")?,
            },
            action: row.try_get("action")?,
            domain: row.try_get("domain")?,
            target: row.try_get("target")?,
            before: row.try_get("state_before")?,
            after: row.try_get("state_after")?,
            expires_at: row.optional_time("expires_at")?,
            outcome: row.try_get("outcome")?,
        })
    }

    pub(crate) async fn write(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        sqlx::query(
            "INSERT INTO quotaline_audit (id, made_at, actor, on_behalf_of, reason, action, domain, target,
                 state_before, state_after, expires_at, outcome)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)",
        )
        .bind(signed(self.id))
        .bind(self.at.as_microsecond())
        .bind(&self.author.actor)
        .bind(&self.author.on_behalf_of)
        .bind(&self.author.reason)
        .bind(&self.action)
        .bind(&self.domain)
        .bind(&self.target)
        .bind(&self.before)
        .bind(&self.after)
        .bind(self.expires_at.map(Timestamp::as_microsecond))
        .bind(&self.outcome)
        .execute(connection)
        .await
        .map(drop)
    }
}

impl Records {
    /// Newest first.
    pub async fn audit(&self, filter: &AuditFilter, most: u32) -> Result<Vec<AuditEntry>, Error> {
        // A condition that can be switched off would keep the database from using the index.
        let sql = match filter.target.is_empty() {
            true => {
                "SELECT * FROM quotaline_audit WHERE $1 = '' AND $2 IN ('', domain) AND id < $3
                 ORDER BY id DESC LIMIT $4"
            }
            false => {
                "SELECT * FROM quotaline_audit WHERE $1 = target AND $2 IN ('', domain) AND id < $3
                 ORDER BY id DESC LIMIT $4"
            }
        };
        let query = sqlx::query(sql)
            .bind(&filter.target)
            .bind(&filter.domain)
            .bind(filter.older_than.map_or(i64::MAX, signed))
            .bind(i64::from(most))
            .try_map(|row| AuditEntry::read(&row));
        in_time(async { Ok(query.fetch_all(&self.pool).await?) }).await
    }

    /// Records what came of [`Change::intend`](crate::Change::intend). Only the first conclusion counts.
    pub async fn conclude(&self, id: u64, after: &str, outcome: &str) -> Result<(), Error> {
        let query = sqlx::query(
            "UPDATE quotaline_audit SET state_after = $1, outcome = $2 WHERE id = $3 AND outcome = $4",
        );
        let query = query.bind(after).bind(outcome).bind(signed(id)).bind(PENDING);
        in_time(async { Ok(query.execute(&self.pool).await.map(drop)?) }).await
    }
}
