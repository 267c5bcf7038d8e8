//! The queue of work for one part of the store. Calls fill it, and its courier empties it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};

use parking_lot::Mutex;
use quotaline_core::{CounterKey, Partition, Span, Time};
use tokio::sync::{Notify, SetOnce, oneshot};

use crate::Op;
use crate::batch::Rulings;
use crate::clock::Moment;

/// Far more than a healthy store lets pile up, and about 10 MB. A call that finds the queue full gets
/// the fallback's answer.
const MAX_QUEUED: usize = 65_536;

/// Why a claim has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unanswered {
    NotRun,
    InDoubt,
}

pub(crate) type Reply = Result<Rulings, Unanswered>;

pub(crate) struct Job {
    pub op: Op,
    pub reply: Option<oneshot::Sender<Reply>>,
}

/// Names a job for as long as it is queued.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place(u64);

#[derive(Default)]
pub(crate) struct Queue {
    /// `None` is a claim that its caller has withdrawn.
    jobs: VecDeque<Option<Job>>,
    /// The place of the first job.
    head: u64,
    /// Counters with a lease that ends at that time, and how long its return may wait for company.
    pub lease_ends: BTreeMap<(Time, CounterKey), Span>,
    /// Counters with a debt.
    pub debtors: VecDeque<CounterKey>,
    /// Whether the courier has taken work that is not yet done.
    pub busy: bool,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.jobs.len()
    }

    pub fn push(&mut self, job: Job) -> Option<Place> {
        (self.jobs.len() < MAX_QUEUED).then(|| {
            self.jobs.push_back(Some(job));
            Place(self.head + self.jobs.len() as u64 - 1)
        })
    }

    pub fn pop(&mut self) -> Option<Job> {
        loop {
            let job = self.jobs.pop_front()?;
            self.head += 1;
            if job.is_some() {
                return job;
            }
        }
    }

    pub fn is_done(&self) -> bool {
        !self.busy && self.jobs.is_empty() && self.lease_ends.is_empty() && self.debtors.is_empty()
    }
}

/// A lane has one batch in flight at a time, so the store sees a replica's work in order.
pub(crate) struct Lane {
    pub partition: Partition,
    /// Taken after a table shard's lock, never before.
    pub queue: Mutex<Queue>,
    pub work_arrived: Notify,
    pub first_contact: SetOnce<()>,
    knows_store_time: AtomicBool,
    store_ahead_micros: AtomicI64,
    round_trip_micros: AtomicU64,
}

impl Lane {
    pub fn new(partition: Partition) -> Self {
        Self {
            partition,
            queue: Mutex::default(),
            work_arrived: Notify::new(),
            first_contact: SetOnce::new(),
            knows_store_time: AtomicBool::new(false),
            store_ahead_micros: AtomicI64::new(0),
            round_trip_micros: AtomicU64::new(0),
        }
    }

    /// Queues a claim, unless the queue is full.
    pub fn ask(&self, op: Op) -> Option<(Place, oneshot::Receiver<Reply>)> {
        let (reply, receiver) = oneshot::channel();
        Some((self.push(Job { op, reply: Some(reply) })?, receiver))
    }

    /// Queues work that nobody waits for. A full queue drops it, which errs low.
    pub fn tell(&self, op: Op) {
        self.push(Job { op, reply: None });
    }

    fn push(&self, job: Job) -> Option<Place> {
        let mut queue = self.queue.lock();
        let (place, busy) = (queue.push(job), queue.busy);
        drop(queue);
        if !busy {
            self.work_arrived.notify_one();
        }
        place
    }

    /// Takes a claim back, if it has not been sent.
    pub fn withdraw(&self, place: Place) -> bool {
        let mut queue = self.queue.lock();
        let position = place.0.checked_sub(queue.head);
        position.and_then(|position| queue.jobs.get_mut(position as usize)?.take()).is_some()
    }

    /// `now` with the store's time, which errs early by the time that a reply takes to arrive.
    pub fn moment(&self, now: Time) -> Moment {
        let micros = now.micros().saturating_add_signed(self.store_ahead_micros.load(Ordering::Relaxed));
        Moment { local: now, counter: Time::from_micros(micros) }
    }

    /// The latest that the store's clock can read at a [`Self::moment`].
    pub fn latest_store_time(&self, now: Moment) -> Time {
        now.counter + Span::from_micros(self.round_trip_micros.load(Ordering::Relaxed))
    }

    pub fn knows_store_time(&self) -> bool {
        self.knows_store_time.load(Ordering::Relaxed)
    }

    pub fn set_clock(&self, seen: Moment, round_trip: Span) {
        self.knows_store_time.store(true, Ordering::Relaxed);
        self.round_trip_micros.store(round_trip.micros(), Ordering::Relaxed);
        let ahead = seen.counter.micros() as i64 - seen.local.micros() as i64;
        self.store_ahead_micros.store(ahead, Ordering::Relaxed);
    }
}
