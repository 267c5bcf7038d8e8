//! The run-time policies that this replica knows, and their way into the limiter. No I/O, and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;
use quotaline_policy::{Change, PolicyDef, Source, parse_run_time};
use quotaline_records::{Cursor, News, StoredPolicy};
use tracing::warn;

use crate::limiter::Limiter;

/// A domain, and a name in it.
pub type Key = (String, String);

pub struct Table {
    limiter: Arc<Limiter>,
    /// `None` until the policies have been read.
    pub cursor: Option<Cursor>,
    policies: BTreeMap<Key, StoredPolicy>,
    /// Why a text does not parse, as one from a later release may not.
    unreadable: BTreeMap<Key, String>,
    /// Until the database has recorded them.
    expiries: BTreeSet<(Timestamp, Key)>,
    /// The time that the limiter's policies are right for. It never goes back.
    now: Timestamp,
}

impl Table {
    pub fn new(limiter: Arc<Limiter>) -> Self {
        let (policies, unreadable, expiries) = Default::default();
        Self { limiter, cursor: None, policies, unreadable, expiries, now: Timestamp::MIN }
    }

    pub fn len(&self) -> usize {
        self.policies.len()
    }

    /// How many are not in force.
    pub fn set_aside(&self) -> usize {
        self.unreadable.len() + self.limiter.snapshot().layers().set_aside_count()
    }

    pub fn get(&self, key: &Key) -> Option<&StoredPolicy> {
        self.policies.get(key)
    }

    pub fn range(&self, start: Bound<Key>) -> impl Iterator<Item = &StoredPolicy> {
        self.policies.range((start, Bound::Unbounded)).map(|(_, policy)| policy)
    }

    /// Why a policy is not in force.
    pub fn problem(&self, policy: &StoredPolicy) -> Option<String> {
        let set_aside = self.limiter.snapshot().layers().problem(&policy.domain, &policy.name).cloned();
        self.unreadable.get(&key_of(policy)).cloned().or(set_aside.map(|problems| problems.to_string()))
    }

    /// Those whose time has come, and whose expiry the database has not recorded.
    pub fn expired(&self, now: Timestamp) -> impl Iterator<Item = &Key> {
        self.expiries.iter().take_while(move |(end, _)| *end <= now).map(|(_, key)| key)
    }

    /// Those that have expired and are still in force.
    pub fn overdue(&self, now: Timestamp) -> impl Iterator<Item = &Key> {
        let later = self.expiries.range((self.now, Key::default())..).skip_while(|(end, _)| *end <= self.now);
        later.take_while(move |(end, _)| *end <= now).map(|(_, key)| key)
    }

    /// Puts in force what has changed, and what has expired. This may compile a whole domain.
    pub fn update(&mut self, news: Option<&News>, now: Timestamp) {
        let mut changed: BTreeSet<_> = self.overdue(now).cloned().collect();
        self.now = self.now.max(now);
        let is_complete = news.is_some_and(|news| news.complete);
        if is_complete {
            (self.policies, self.unreadable, self.expiries) = Default::default();
        }
        if let Some(news) = news {
            self.cursor = Some(news.cursor);
            changed.extend(news.policies.iter().filter_map(|policy| self.store(policy)));
        }
        let definitions: Vec<_> = changed.into_iter().map(|key| (self.definition(&key), key)).collect();
        if is_complete {
            self.limiter.set_policies(definitions.into_iter().filter_map(|(it, _)| it).collect());
        } else if !definitions.is_empty() {
            let change =
                |(it, (domain, name)): (Option<_>, Key)| it.map_or(Change::delete(domain, name), Change::put);
            self.limiter.change_policies(&Vec::from_iter(definitions.into_iter().map(change)));
        }
    }

    /// Gives its key, unless it is known as it is.
    fn store(&mut self, policy: &StoredPolicy) -> Option<Key> {
        let key = key_of(policy);
        let old = match policy.is_deleted() {
            true => self.policies.remove(&key),
            false => self.policies.insert(key.clone(), policy.clone()),
        };
        if let Some(end) = old.as_ref().and_then(|old| old.expires_at) {
            self.expiries.remove(&(end, key.clone()));
        }
        self.expiries.extend(policy.expires_at.map(|end| (end, key.clone())));
        (old.as_ref() != Some(policy)).then_some(key)
    }

    fn definition(&mut self, key: &Key) -> Option<PolicyDef> {
        self.unreadable.remove(key);
        let text = self.policies.get(key)?.text_at(self.now)?;
        let cause = match parse_run_time(Source::new(super::SOURCE_NAME, text)).map(<[_; 1]>::try_from) {
            Ok(Ok([policy])) if (&policy.domain, &policy.name) == (&key.0, &key.1) => return Some(policy),
            Ok(_) => "its text is not that of one policy with this name".into(),
            Err(problems) => problems.to_string(),
        };
        warn!("The run-time policy {:?} of {:?} is set aside: {cause}", key.1, key.0);
        self.unreadable.insert(key.clone(), cause);
        None
    }
}

pub fn key_of(policy: &StoredPolicy) -> Key {
    (policy.domain.clone(), policy.name.clone())
}
