//! A run-time policy's row.

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::row::{Columns, signed};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StoredPolicy {
    pub domain: String,
    pub name: String,
    /// Empty once it is deleted.
    pub text: String,
    /// What applies after `expires_at`: the lasting text that this one replaced, or else nothing.
    pub reverts_to: String,
    /// The number of the change that last wrote it.
    pub revision: u64,
    pub expires_at: Option<Timestamp>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub updated_by: String,
    pub on_behalf_of: String,
}

impl StoredPolicy {
    pub fn is_deleted(&self) -> bool {
        self.text.is_empty()
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|end| end <= now)
    }

    /// The text that applies at `now`, whether or not an expiry has been recorded yet.
    pub fn text_at(&self, now: Timestamp) -> Option<&str> {
        let text = if self.has_expired(now) { &self.reverts_to } else { &self.text };
        Some(text.as_str()).filter(|text| !text.is_empty())
    }

    pub(crate) fn lasting_text(&self) -> &str {
        if self.expires_at.is_some() { &self.reverts_to } else { &self.text }
    }

    pub(crate) fn read(row: &AnyRow) -> sqlx::Result<Self> {
        Ok(Self {
            domain: row.try_get("domain")?,
            name: row.try_get("name")?,
            text: row.try_get("text")?,
            reverts_to: row.try_get("reverts_to")?,
            revision: row.number("revision")?,
            expires_at: row.optional_time("expires_at")?,
            created_at: row.time("created_at")?,
            updated_at: row.time("updated_at")?,
            updated_by: row.try_get("updated_by")?,
            on_behalf_of: row.try_get("on_behalf_of")?,
        })
    }

    pub(crate) async fn write(&self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        sqlx::query(
            "INSERT INTO quotaline_policies (domain, name, text, reverts_to, revision, expires_at,
                 created_at, updated_at, updated_by, on_behalf_of)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
             ON CONFLICT (domain, name) DO UPDATE SET text = $3, reverts_to = $4, revision = $5,
                 expires_at = $6, created_at = $7, updated_at = $8, updated_by = $9, on_behalf_of = $10",
        )
        .bind(&self.domain)
        .bind(&self.name)
        .bind(&self.text)
        .bind(&self.reverts_to)
        .bind(signed(self.revision))
        .bind(self.expires_at.map(Timestamp::as_microsecond))
        .bind(self.created_at.as_microsecond())
        .bind(self.updated_at.as_microsecond())
        .bind(&self.updated_by)
        .bind(&self.on_behalf_of)
        .execute(connection)
        .await
        .map(drop)
    }
}
