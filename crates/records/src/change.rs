//! Audited writes. Each goes into one transaction with its entry in the audit trail.

use jiff::Timestamp;
use sqlx::{Any, Transaction};

use crate::error::{Error, in_time};
use crate::news::CHANGES;
use crate::{Action, AuditEntry, Author, Cursor, DONE, News, PENDING, Records, StoredPolicy};

/// The actor of an expiry.
const SERVICE: &str = "quotaline";

/// A policy to put.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub domain: String,
    pub name: String,
    pub text: String,
    pub expires_at: Option<Timestamp>,
}

/// While it lasts nobody else changes anything, on any replica. Dropping it undoes it.
pub struct Change {
    transaction: Transaction<'static, Any>,
    now: Timestamp,
    written: News,
}

impl Records {
    /// Waits for any other change to end. The time is cut to the microsecond, as it is stored.
    pub async fn change(&self, clock: impl FnOnce() -> Timestamp) -> Result<Change, Error> {
        let (transaction, cursor) = in_time(self.hold(CHANGES)).await?;
        Ok(Change { transaction, now: as_stored(clock()), written: News { cursor, ..News::default() } })
    }
}

fn as_stored(time: Timestamp) -> Timestamp {
    Timestamp::from_microsecond(time.as_microsecond()).unwrap_or(time)
}

impl Change {
    /// The time that all of it is recorded with.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// All that others have done, against which to check this change. Ask before writing.
    pub async fn news(&mut self, known: Option<Cursor>) -> Result<News, Error> {
        in_time(async { Ok(News::read(&mut self.transaction, known, self.written.cursor).await?) }).await
    }

    /// A policy with an expiry keeps the lasting one that it replaces, which then applies again.
    pub async fn put(&mut self, draft: Draft, author: &Author) -> Result<StoredPolicy, Error> {
        let Draft { domain, name, text, expires_at } = draft;
        self.expire(&domain, &name).await?;
        let old = self.policy(&domain, &name).await?;
        let reverts_to = expires_at.and(old.as_ref()).map_or("", StoredPolicy::lasting_text).into();
        let new = StoredPolicy {
            domain,
            name,
            text,
            reverts_to,
            expires_at: expires_at.map(as_stored),
            created_at: old.as_ref().map_or(self.now, |old| old.created_at),
            ..StoredPolicy::default()
        };
        self.replace(Action::Put, old.unwrap_or_default().text, new, author).await
    }

    /// Gives the policy as it was, or `None` if there is none.
    pub async fn delete(
        &mut self,
        domain: &str,
        name: &str,
        author: &Author,
    ) -> Result<Option<StoredPolicy>, Error> {
        self.expire(domain, name).await?;
        let Some(old) = self.policy(domain, name).await? else { return Ok(None) };
        let new = StoredPolicy { domain: domain.into(), name: name.into(), ..StoredPolicy::default() };
        self.replace(Action::Delete, old.text.clone(), new, author).await?;
        Ok(Some(old))
    }

    /// Records the end of a policy, if its time has come.
    pub async fn expire(&mut self, domain: &str, name: &str) -> Result<(), Error> {
        let Some(old) = self.policy(domain, name).await?.filter(|it| it.has_expired(self.now)) else {
            return Ok(());
        };
        let StoredPolicy { domain, name, text, reverts_to, created_at, .. } = old;
        let new = StoredPolicy { domain, name, text: reverts_to, created_at, ..StoredPolicy::default() };
        let author = Author { actor: SERVICE.into(), ..Author::default() };
        self.replace(Action::Expire, text, new, &author).await.map(drop)
    }

    /// Records what is about to be done outside the database. Gives the number to
    /// [`conclude`](Records::conclude) it with.
    pub async fn intend(
        &mut self,
        action: Action,
        domain: &str,
        target: &str,
        before: &str,
        author: &Author,
    ) -> Result<u64, Error> {
        let entry = AuditEntry {
            domain: domain.into(),
            target: target.into(),
            before: before.into(),
            outcome: PENDING.into(),
            ..self.next_entry(action, author)
        };
        in_time(async { Ok(entry.write(&mut self.transaction).await?) }).await?;
        Ok(entry.id)
    }

    /// Gives what this change did, as the news that follows [`Self::news`].
    pub async fn commit(mut self) -> Result<News, Error> {
        in_time(async {
            self.written.cursor.write(&mut self.transaction, CHANGES).await?;
            self.transaction.commit().await?;
            Ok(self.written)
        })
        .await
    }

    async fn policy(&mut self, domain: &str, name: &str) -> Result<Option<StoredPolicy>, Error> {
        let query =
            sqlx::query("SELECT * FROM quotaline_policies WHERE domain = $1 AND name = $2 AND text <> ''");
        let query = query.bind(domain).bind(name).try_map(|row| StoredPolicy::read(&row));
        in_time(async { Ok(query.fetch_optional(&mut *self.transaction).await?) }).await
    }

    async fn replace(
        &mut self,
        action: Action,
        before: String,
        new: StoredPolicy,
        author: &Author,
    ) -> Result<StoredPolicy, Error> {
        let entry = AuditEntry {
            domain: new.domain.clone(),
            target: new.name.clone(),
            before,
            after: new.text.clone(),
            expires_at: new.expires_at,
            outcome: DONE.into(),
            ..self.next_entry(action, author)
        };
        let new = StoredPolicy {
            revision: entry.id,
            updated_at: self.now,
            updated_by: author.actor.clone(),
            on_behalf_of: author.on_behalf_of.clone(),
            ..new
        };
        in_time(async {
            entry.write(&mut self.transaction).await?;
            Ok(new.write(&mut self.transaction).await?)
        })
        .await?;
        self.written.policies.push(new.clone());
        Ok(new)
    }

    fn next_entry(&mut self, action: Action, author: &Author) -> AuditEntry {
        let Cursor { id, at } = Cursor { id: self.written.cursor.id + 1, at: self.now };
        self.written.cursor = Cursor { id, at };
        AuditEntry { id, at, author: author.clone(), action: action.name().into(), ..AuditEntry::default() }
    }
}
