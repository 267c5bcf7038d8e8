//! The task that empties a lane: it forms batches, sends them, and hands out what comes back.
//!
//! There is no timer between a claim and its send. Claims that arrive while a batch is in flight go
//! together in the next, so batches grow with the load.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use quotaline_core::{Adjustment, Amount, CounterKey, Limit, Receipt, Span, Time};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::clock::Moment;
use crate::engine::Shared;
use crate::lane::{Job, Lane, Reply, Unanswered};
use crate::lease::Lease;
use crate::remote::Remote;
use crate::{Batch, Op, Outcome, Snapshot, StoreError};

/// A batch is closed at this many charges, which keep Valkey busy for about a millisecond.
const BATCH_SIZE: usize = 256;
/// A longer queue goes in halves, so that the store works on one while this replica answers the other.
/// Sent whole, a crowd of calls would move in step, and each side would idle while the other worked.
const SPLIT_ABOVE: usize = 32;
/// How often a lane looks at an open breaker, and writes debts back. With a batch of them each time,
/// a replica writes back 5,000 counters a second.
const TICK: Span = Span::from_millis(50);
/// How often a lane with nothing to do looks whether another lane has opened its shard's breaker.
const IDLE_TICK: Span = Span::SECOND;
/// How long after its timeout a batch's reply is still awaited, to settle the accounts of its calls.
const LATE_REPLY_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Courier {
    pub shared: Arc<Shared>,
    pub remote: Arc<Remote>,
    pub lane_index: usize,
}

/// A batch, and for each of its operations whoever waits for it.
struct Parcel {
    batch: Batch,
    replies: Vec<Option<oneshot::Sender<Reply>>>,
}

impl Courier {
    fn lane(&self) -> &Lane {
        &self.remote.lanes[self.lane_index]
    }

    pub async fn run(self) {
        let lane = self.lane();
        self.probe().await;
        _ = lane.first_contact.set(());
        let mut write_back_at = Time::EPOCH;
        loop {
            let breaker = self.remote.breaker(lane);
            let pause = if breaker.is_closed() {
                // Another lane's probe has closed the breaker. Debts cannot be dated without the store's time.
                if !lane.knows_store_time() {
                    self.probe().await;
                    continue;
                }
                if let Some(parcel) = self.pack(&mut write_back_at) {
                    self.send(parcel).await;
                    continue;
                }
                self.time_to_next_chore()
            } else {
                self.turn_away_claims();
                if breaker.start_probe() {
                    self.probe().await;
                    continue;
                }
                TICK
            };
            _ = timeout(pause.into(), lane.work_arrived.notified()).await;
        }
    }

    /// Marks the courier as asleep, and says for how long it may be.
    fn time_to_next_chore(&self) -> Span {
        let mut queue = self.lane().queue.lock();
        queue.busy = false;
        if queue.len() > 0 {
            return Span::ZERO;
        }
        let tick = if queue.debtors.is_empty() { IDLE_TICK } else { TICK };
        let next_return = queue.lease_ends.first_key_value().map(|((ends, _), slack)| *ends + *slack);
        next_return.map_or(tick, |time| tick.min(time - self.shared.clock.now()))
    }

    /// Sends the calls that were queued when the breaker opened to the fallback. Returns can wait.
    fn turn_away_claims(&self) {
        let mut queue = self.lane().queue.lock();
        queue.busy = false;
        let jobs: Vec<Job> = std::iter::from_fn(|| queue.pop()).collect();
        for job in jobs {
            match job.reply {
                Some(reply) => _ = reply.send(Err(Unanswered::NotRun)),
                None if matches!(job.op, Op::Adjust { .. }) => _ = queue.push(job),
                None => {}
            }
        }
    }

    /// Returns and debts go first, so that claims see them, and leases last, so that claims come before them.
    fn pack(&self, write_back_at: &mut Time) -> Option<Parcel> {
        let (lane, table) = (self.lane(), &self.shared.table);
        let now = lane.moment(self.shared.clock.now());
        let closing = self.remote.closing.load(Relaxed);
        let ended_by = if closing { Time::MAX } else { now.local };

        let mut queue = lane.queue.lock();
        queue.busy = true;
        let ended =
            queue.lease_ends.keys().take(BATCH_SIZE).take_while(|(ends, _)| *ends <= ended_by).count();
        let mut chores: Vec<CounterKey> =
            (0..ended).filter_map(|_| Some(queue.lease_ends.pop_first()?.0.1)).collect();
        if closing || now.local >= *write_back_at {
            *write_back_at = now.local + TICK;
            let count = queue.debtors.len().min(BATCH_SIZE);
            chores.extend(queue.debtors.drain(..count));
        }
        let most = (queue.len() / 2).max(SPLIT_ABOVE).min(queue.len());
        let (mut jobs, mut size) = (Vec::with_capacity(most.min(BATCH_SIZE)), 0);
        while size < BATCH_SIZE
            && jobs.len() < most
            && let Some(job) = queue.pop()
        {
            size += job.op.size();
            jobs.push(job);
        }
        drop(queue);

        let mut batch = Batch::with_capacity(jobs.len());
        let mut clear = |key: &CounterKey| {
            if let Some(slot) = table.lock(key).slots.get_mut(key) {
                let ended = slot.leases_mut().map(|leases| leases.take_ended(ended_by));
                ended.into_iter().flatten().for_each(|lease| batch.push(lease.into_return(*key)));
                let debt = slot.take_debt().map(|debt| debt.into_write_backs(*key, now));
                debt.into_iter().flatten().for_each(|op| batch.push(op));
            }
        };
        chores.iter().for_each(&mut clear);
        for job in &jobs {
            if let Op::Claim { charges, .. } = &job.op {
                charges.iter().for_each(|charge| clear(&charge.key));
            }
        }
        let mut replies = Vec::with_capacity(batch.ops().len() + jobs.len());
        replies.resize_with(batch.ops().len(), || None);
        let leases: Vec<Job> = jobs.extract_if(.., |job| matches!(job.op, Op::Lease { .. })).collect();
        for job in jobs.into_iter().chain(leases) {
            batch.push(job.op);
            replies.push(job.reply);
        }
        (!replies.is_empty()).then_some(Parcel { batch, replies })
    }

    async fn send(&self, parcel: Parcel) {
        let settings = &self.shared.settings;
        let breaker = self.remote.breaker(self.lane());
        match self.exchange(parcel, settings.timeout).await {
            Ok(()) => self.note_success(breaker.succeeded()),
            Err(error @ StoreError::Moving(_)) => self.note_failure(false, &error),
            Err(error) => self.note_failure(breaker.batch_failed(settings), &error),
        }
    }

    async fn probe(&self) {
        let settings = &self.shared.settings;
        let asked = self.remote.breaker(self.lane());
        let result = self
            .exchange(Parcel { batch: Batch::default(), replies: Vec::new() }, settings.probe_timeout)
            .await;
        // The probe may have found the partition on another shard, and then says nothing of the first.
        let answering = self.remote.breaker(self.lane());
        if !std::ptr::eq(asked, answering) && !asked.is_closed() {
            asked.probe_failed(settings);
        }
        match result {
            Ok(()) => self.note_success(answering.succeeded()),
            Err(error) => self.note_failure(answering.probe_failed(settings), &error),
        }
    }

    fn note_success(&self, closed_breaker: bool) {
        self.remote.meters.batches.fetch_add(1, Relaxed);
        if closed_breaker {
            tracing::info!("Valkey answers again; shared counting has resumed");
        }
    }

    fn note_failure(&self, opened_breaker: bool, error: &StoreError) {
        self.remote.meters.failures.fetch_add(1, Relaxed);
        if opened_breaker {
            tracing::warn!(%error, "Valkey is not answering; on_store_failure decides shared limits until it does");
        } else {
            tracing::debug!(%error, "a batch failed");
        }
    }

    /// Runs the parcel and hands out the results. After `limit` it leaves that to another task.
    async fn exchange(&self, parcel: Parcel, limit: Duration) -> Result<(), StoreError> {
        let courier = self.clone();
        let sent = self.shared.clock.now();
        let mut trip = Box::pin(async move {
            let result = courier.remote.store.run(courier.lane().partition, &parcel.batch).await;
            match result {
                Ok(snapshot) => {
                    courier.deliver(parcel, snapshot, sent, limit.into());
                    Ok(())
                }
                Err(error) => {
                    courier.return_undelivered(parcel, &error);
                    Err(error)
                }
            }
        });
        timeout(limit, &mut trip).await.unwrap_or_else(|_| {
            self.remote.store.distrust(self.lane().partition);
            tokio::spawn(timeout(LATE_REPLY_WAIT, trip));
            Err(StoreError::InDoubt(format!("no reply within {limit:?}")))
        })
    }

    fn deliver(&self, parcel: Parcel, mut snapshot: Snapshot, sent: Time, in_time: Span) {
        let Parcel { batch, replies } = parcel;
        let outcomes = batch.play(&mut snapshot);
        let now = Moment { local: self.shared.clock.now(), counter: snapshot.now };
        // Newer batches may have been answered before a late one, and its counters would undo theirs.
        let is_late = now.local - sent > in_time;
        if !is_late {
            self.lane().set_clock(now, now.local - sent);
        }

        let mut unspent = vec![Amount::ZERO; snapshot.counters.len()];
        let mut leases = batch
            .ops()
            .iter()
            .zip(&outcomes)
            .filter_map(|pair| match pair {
                (Op::Lease { key, limit, life, .. }, Outcome::Lease(receipt)) => {
                    Some((key, limit, *life, *receipt))
                }
                _ => None,
            })
            .collect::<Vec<_>>();
        for (((key, limit), counter), unspent) in batch.counters().zip(snapshot.counters).zip(&mut unspent) {
            // A lease arrives under the same lock as the copy that counts it, or that copy could deny a call.
            let mut shard = self.shared.table.lock(key);
            let mut slot = (!is_late && self.shared.make_room(&mut shard, key, now.local))
                .then(|| shard.slot(*key, limit));
            if let Some(slot) = &mut slot {
                *unspent = slot.unspent();
                slot.sync(counter, limit, now);
            }
            for (_, limit, life, receipt) in leases.extract_if(.., |(leased, ..)| *leased == key) {
                let lease = self.grant(*key, limit, receipt, life, sent, now.counter);
                match &mut slot {
                    Some(slot) => slot.start_leasing().answered(lease, life, now.local),
                    None => lease.into_iter().for_each(|lease| self.lane().tell(lease.into_return(*key))),
                }
            }
        }

        let mut answers = Vec::with_capacity(replies.len());
        for ((op, outcome), reply) in batch.ops().iter().zip(outcomes).zip(replies) {
            if let (Op::Claim { charges, .. }, Outcome::Claim(mut rulings), Some(reply)) =
                (op, outcome, reply)
            {
                for (charge, ruled) in charges.iter().zip(&mut rulings) {
                    ruled.standing =
                        ruled.standing.without(unspent[batch.position(&charge.key)], &charge.limit);
                }
                answers.push((reply, rulings));
            }
        }
        self.remote.meters.claims.fetch_add(answers.len() as u64, Relaxed);
        // From another task, so that the next batch is on its way before all these calls get the thread.
        tokio::spawn(
            async move { answers.into_iter().for_each(|(reply, rulings)| _ = reply.send(Ok(rulings))) },
        );
    }

    /// Makes a lease of a grant, and notes when to return what is left of it.
    fn grant(
        &self,
        key: CounterKey,
        limit: &Limit,
        receipt: Option<Receipt>,
        life: Span,
        sent: Time,
        granted: Time,
    ) -> Option<Lease> {
        let lease = Lease::new(limit, receipt?, life, sent, granted);
        self.lane().queue.lock().lease_ends.insert((lease.ends(), key), life / 8);
        self.remote.meters.leases.fetch_add(1, Relaxed);
        Some(lease)
    }

    /// Tells the callers, and keeps for later the adjustments that are known not to have run.
    fn return_undelivered(&self, parcel: Parcel, error: &StoreError) {
        let why = match error {
            StoreError::NotRun(_) | StoreError::Moving(_) => Unanswered::NotRun,
            StoreError::InDoubt(_) => Unanswered::InDoubt,
        };
        for (op, reply) in parcel.batch.ops().iter().zip(parcel.replies) {
            match (op, reply) {
                (_, Some(reply)) => _ = reply.send(Err(why)),
                _ if why == Unanswered::InDoubt => {}
                (Op::Adjust { key, limit, receipt, adjustment: more @ Adjustment::More(_) }, _) => {
                    self.shared.owe(*key, limit, true, |debt, now| debt.adjust(limit, *receipt, *more, now));
                }
                (Op::Adjust { .. }, _) => self.lane().tell(op.clone()),
                _ => {}
            }
        }
    }
}
