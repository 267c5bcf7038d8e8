//! Keeps this replica's run-time policies in step with the database.

mod calls;
mod table;

use std::fs::File;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use prometheus::{IntGaugeVec, Opts};
use quotaline_records::{Change, Error, News, Records};
use tokio::sync::{Mutex, MutexGuard, oneshot, watch};
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};

pub(super) use self::calls::{delete, list, put};
use self::table::Table;
use super::aside;
use super::database::Database;
use super::storage::Storage;
use crate::server::Server;
use crate::wording::count;

/// What messages call a run-time policy's text.
pub const SOURCE_NAME: &str = "run-time";
/// A change reaches every replica within a second, with room for the poll itself.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long a start waits for the database's first answer.
const FIRST_WAIT: Duration = Duration::from_secs(10);
const EXPIRIES_PER_CHANGE: usize = 100;

pub struct Policies {
    database: Arc<Database>,
    /// Held from reading news until they are in force, so that they come in order.
    turn: Mutex<LocalCopy>,
    /// Never held while waiting for a database.
    table: Arc<Mutex<Table>>,
    ready: watch::Sender<bool>,
    gauges: IntGaugeVec,
    _lock: Option<File>,
}

struct LocalCopy {
    records: Option<Records>,
    /// Whether it has all that the table has.
    is_whole: bool,
}

/// A change of the database, made when the table knows all earlier ones.
struct Edit<'p> {
    policies: &'p Policies,
    turn: MutexGuard<'p, LocalCopy>,
    change: Change,
}

impl Policies {
    /// The server is not ready until there are policies, from the database or from the local copy.
    pub async fn start(server: &Server, Storage { database, copy, lock }: Storage) -> Result<Arc<Self>> {
        let options = Opts::new("quotaline_run_time_policies", "Run-time policies that this replica knows");
        let policies = Arc::new(Self {
            database,
            turn: Mutex::new(LocalCopy { records: copy, is_whole: false }),
            table: Arc::new(Mutex::new(Table::new(Arc::clone(server.limiter())))),
            ready: server.readiness(),
            gauges: IntGaugeVec::new(options, &["state"])?,
            _lock: lock,
        });
        server.registry().register(Box::new(policies.gauges.clone()))?;
        policies.ready.send_replace(false);
        if let Err(error) = policies.read_copy().await {
            warn!("The local copy of the run-time policies cannot be read: {error}");
        }
        let (polled, first_poll) = oneshot::channel();
        tokio::spawn(Arc::clone(&policies).follow(polled));
        tokio::spawn(Arc::clone(&policies).enforce_expiries());
        // With a copy in force there is less to wait for.
        let wait = if *policies.ready.borrow() { FIRST_WAIT / 5 } else { FIRST_WAIT };
        let _ = timeout(wait, first_poll).await;
        if !*policies.ready.borrow() {
            warn!("This replica is not ready until it has read the run-time policies from the database");
        }
        Ok(policies)
    }

    async fn read_copy(&self) -> Result<(), Error> {
        let mut turn = self.turn.lock().await;
        let Some(copy) = &turn.records else { return Ok(()) };
        copy.prepare().await?;
        if let Some(news) = copy.copied().await? {
            self.update(Some(news)).await;
            turn.is_whole = true;
        }
        Ok(())
    }

    async fn follow(self: Arc<Self>, polled: oneshot::Sender<()>) {
        let mut polled = Some(polled);
        loop {
            let outcome = self.poll().await;
            self.database.report(outcome.as_ref().err());
            drop(polled.take());
            if outcome.is_ok()
                && let Err(error) = self.record_expiries().await
            {
                debug!(%error, "an expiry was not recorded, and will be tried again");
            }
            sleep(if outcome.is_ok() { POLL_INTERVAL } else { POLL_INTERVAL * 2 }).await;
        }
    }

    async fn poll(&self) -> Result<(), Error> {
        let mut turn = self.turn.lock().await;
        let known = self.table.lock().await.cursor;
        let news = self.database.run(self.database.records.news(known)).await?;
        self.take_in(&mut turn, news).await;
        Ok(())
    }

    /// A policy ends on time even while the database is down. The gauges follow reloads of the files too.
    async fn enforce_expiries(self: Arc<Self>) {
        loop {
            if self.table.lock().await.overdue(Timestamp::now()).next().is_some() {
                self.update(None).await;
            }
            self.measure(&*self.table.lock().await);
            sleep(POLL_INTERVAL).await;
        }
    }

    fn measure(&self, table: &Table) {
        let set_aside = table.set_aside();
        self.gauges.with_label_values(&["in_force"]).set(table.len().saturating_sub(set_aside) as i64);
        self.gauges.with_label_values(&["set_aside"]).set(set_aside as i64);
    }

    async fn record_expiries(&self) -> Result<(), Error> {
        let expired: Vec<_> =
            self.table.lock().await.expired(Timestamp::now()).take(EXPIRIES_PER_CHANGE).cloned().collect();
        if expired.is_empty() {
            return Ok(());
        }
        let mut edit = self.edit().await?;
        for (domain, name) in &expired {
            edit.change.expire(domain, name).await?;
        }
        edit.commit().await
    }

    async fn edit(&self) -> Result<Edit<'_>, Error> {
        let mut turn = self.turn.lock().await;
        let mut change = self.database.run(self.database.records.change(Timestamp::now)).await?;
        let known = self.table.lock().await.cursor;
        self.take_in(&mut turn, change.news(known).await?).await;
        Ok(Edit { policies: self, turn, change })
    }

    async fn take_in(&self, copy: &mut LocalCopy, news: News) {
        if !news.complete && news.policies.is_empty() {
            self.table.lock().await.cursor = Some(news.cursor);
            return;
        }
        let news = self.update(Some(news)).await;
        let (Some(records), Some(mut news)) = (&copy.records, news) else { return };
        if !copy.is_whole && !news.complete {
            let policies = self.table.lock().await.range(Bound::Unbounded).cloned().collect();
            news = News { complete: true, policies, ..news };
        }
        let copied = records.copy(&news).await;
        copy.is_whole = copied.is_ok();
        if let Err(error) = copied {
            warn!("The local copy of the run-time policies is out of date: {error}");
        }
    }

    /// Gives `news` back once they are in force.
    async fn update(&self, news: Option<News>) -> Option<News> {
        let mut table = Arc::clone(&self.table).lock_owned().await;
        let (table, news) = aside(move || {
            table.update(news.as_ref(), Timestamp::now());
            (table, news)
        })
        .await;
        if news.as_ref().is_some_and(|news| news.complete) && table.len() > 0 {
            info!("Read {}", count(table.len(), "run-time policy", "run-time policies"));
        }
        if table.cursor.is_some() {
            self.ready.send_if_modified(|ready| !std::mem::replace(ready, true));
        }
        news
    }
}

impl Edit<'_> {
    /// When this returns, the change is in force here and in the local copy.
    async fn commit(mut self) -> Result<(), Error> {
        let news = self.change.commit().await?;
        self.policies.take_in(&mut self.turn, news).await;
        Ok(())
    }
}
