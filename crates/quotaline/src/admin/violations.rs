//! Carries violations from the threads that decide to the database.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use quotaline_records::{Denials, Error, ViolationKey};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::aside;
use super::database::Database;
use crate::throttle::Throttle;
use crate::traffic::{Fold, Offence, Traffic, shown, shown_value};

/// Violations are dated when they are gathered, so their times are this much late at most.
const INTERVAL: Duration = Duration::from_secs(1);
/// How many minutes of them wait in memory for a database that is down.
const MAX_MINUTES: usize = 60;
const SHUTDOWN_WAIT: Duration = Duration::from_secs(3);

pub struct Violations {
    traffic: Arc<Traffic>,
    database: Arc<Database>,
    /// The current minute's fold outlives its writes, so that it bounds the rows of the whole minute.
    minutes: Mutex<BTreeMap<i64, Fold>>,
    writing: tokio::sync::Mutex<()>,
    warnings: Throttle,
}

impl Violations {
    pub fn new(traffic: Arc<Traffic>, database: Arc<Database>) -> Self {
        let (minutes, writing) = Default::default();
        Self { traffic, database, minutes, writing, warnings: Throttle::new() }
    }

    /// Until `stop`, and then once more.
    pub async fn keep(self: Arc<Self>, stop: CancellationToken) {
        // Apart from the writes, so that a database that hangs does not put the times off.
        let gather = async {
            loop {
                sleep(INTERVAL).await;
                let this = Arc::clone(&self);
                aside(move || this.gather(Timestamp::now())).await;
            }
        };
        let write = async {
            while stop.run_until_cancelled(sleep(INTERVAL)).await.is_some() {
                // The poll of the policies says when a database is down, and when it is back.
                if self.database.problem().is_none() {
                    self.write_or_warn().await;
                }
            }
            self.write_or_warn().await;
        };
        let give_up = async {
            stop.cancelled().await;
            sleep(SHUTDOWN_WAIT).await;
        };
        tokio::select! { () = write => {}, () = gather => {}, () = give_up => {} }
    }

    async fn write_or_warn(self: &Arc<Self>) {
        if let Err(error) = self.write().await {
            self.warn(&format!("Violations cannot be written just now: {error}"));
        }
    }

    fn warn(&self, message: &str) {
        if self.warnings.allows(tokio::time::Instant::now()) {
            warn!("{message}");
        }
    }

    fn gather(&self, now: Timestamp) {
        let mut minutes = self.minutes.lock();
        for taken in self.traffic.take_violations() {
            let fold = minutes.entry(ViolationKey::minute_of(now)).or_default();
            for (offence, denials) in taken.rows() {
                fold.add(offence, Denials { first_at: now, last_at: now, ..*denials });
            }
        }
        if minutes.len() > MAX_MINUTES {
            minutes.pop_first();
            self.warn("Violations that have waited an hour for the database are dropped");
        }
    }

    /// Writes all that have happened. Those that cannot be written are kept for the next time.
    pub async fn write(self: &Arc<Self>) -> Result<(), Error> {
        let _writing = self.writing.lock().await;
        let this = Arc::clone(self);
        let batches = aside(move || this.unwritten(Timestamp::now())).await;
        for Batch { minute, rows, counts } in batches {
            self.database.run(self.database.records.add_violations(&rows)).await?;
            let mut minutes = self.minutes.lock();
            if let Some(fold) = minutes.get_mut(&minute) {
                fold.subtract(&counts);
            }
        }
        Ok(())
    }

    fn unwritten(&self, now: Timestamp) -> Vec<Batch> {
        self.gather(now);
        let mut minutes = self.minutes.lock();
        minutes
            .retain(|minute, fold| *minute == ViolationKey::minute_of(now) || fold.rows().next().is_some());
        let batches = minutes.iter().map(|(minute, fold)| Batch::of(*minute, fold));
        batches.filter(|batch| !batch.rows.is_empty()).collect()
    }
}

/// What one minute has yet to write.
struct Batch {
    minute: i64,
    rows: Vec<(ViolationKey, Denials)>,
    /// The same, to be taken from the minute's fold once it is written.
    counts: Fold,
}

impl Batch {
    fn of(minute: i64, fold: &Fold) -> Self {
        // Different bytes can be shown as the same text.
        let mut rows = BTreeMap::new();
        for (Offence { domain, tenant, endpoint, policy }, denials) in fold.rows() {
            let ([tenant, endpoint], policy) = ([tenant, endpoint].map(shown_value), shown(policy));
            let key = ViolationKey { minute, domain: shown(domain), tenant, endpoint, policy };
            rows.entry(key).and_modify(|known: &mut Denials| known.add(*denials)).or_insert(*denials);
        }
        Self { minute, rows: rows.into_iter().collect(), counts: fold.clone() }
    }
}
