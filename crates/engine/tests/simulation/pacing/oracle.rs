//! Judges what callers saw, with arithmetic of its own and none of the core's counters.
//!
//! A call takes its quota in the last few trips to the store before its answer. The checks give the
//! engine the benefit of that doubt, which is none where the network has no delay.

use quotaline_engine::Settled;

use super::play::{End, Log, Record};
use super::scene::{Gate, Scene, Shape, Theme};
use crate::oracle::{DENIAL_MEMORY, Finding, STORE_TIMEOUT};
use crate::plan::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Breach {
    /// A limit did not hold when calls were released: turns too close, a window, a budget or places over.
    Over,
    /// An answer after `max_wait` or the deadline.
    Late,
    /// A call overtook one that came before it.
    OutOfOrder,
    /// A call waited for, or was denied over, a turn that nobody had.
    TurnLost,
    /// A ticket was settled twice, or a replica would not settle it.
    NotSettledOnce,
    /// The store counts more than the holds came to.
    Overcharged,
    /// It counts less.
    Undercharged,
    /// A call was denied a place that nobody had.
    PlaceLost,
}

pub fn judge(scene: &Scene, log: &Log) -> Vec<(Breach, String)> {
    let case = Case { scene, records: &log.records };
    let (least, most) = case.budget_spent();
    let used = log.used_at_end;
    let books = |is_right| if is_right { Ok(()) } else { Err(format!("{used} is not in {least}..={most}")) };
    let findings = [
        (Breach::Over, (0..scene.gates.len()).try_for_each(|gate| case.keeps_to_limit(gate))),
        (Breach::Late, case.every_record(|it| case.is_in_time(it))),
        (Breach::OutOfOrder, case.every_record(|it| case.overtook_nobody(it))),
        (Breach::TurnLost, case.every_record(|it| case.got_the_next_turn(it))),
        (Breach::NotSettledOnce, case.every_record(|it| case.was_settled_once(it))),
        (Breach::PlaceLost, case.every_record(|it| case.got_a_free_place(it))),
        (Breach::Overcharged, books(used <= most)),
        (Breach::Undercharged, books(used >= least)),
    ];
    findings.into_iter().filter_map(|(breach, finding)| Some((breach, finding.err()?))).collect()
}

impl Record {
    fn is_allowed(&self) -> bool {
        self.end == End::Allowed
    }

    fn true_cost(&self) -> u64 {
        self.call.errand.as_ref().and_then(|errand| errand.true_cost).unwrap_or(self.call.cost)
    }

    /// The least that it can count for at a moment, if it has not expired.
    fn least_counted(&self, gate: Gate, at: Millis) -> u64 {
        match self.settles.iter().any(|settle| settle.from <= at) {
            false => self.call.cost,
            true if gate.shape == Shape::InFlight => 0,
            true => self.call.cost.min(self.true_cost()),
        }
    }

    /// How long it is sure to be willing to wait: the engine keeps up to 51 ms of a deadline back.
    fn patience(&self) -> Millis {
        self.call.max_wait.min(self.call.deadline.map_or(Millis::MAX, |deadline| deadline - 51))
    }
}

struct Case<'a> {
    scene: &'a Scene,
    records: &'a [Record],
}

impl Case<'_> {
    fn every_record(&self, is_right: impl Fn(&Record) -> bool) -> Finding {
        self.records.iter().find(|record| !is_right(record)).map_or(Ok(()), |it| Err(format!("{it:?}")))
    }

    /// The longest that asking the store takes: it may wait for one batch to return.
    fn trip(&self) -> Millis {
        if self.scene.is_calm() { 4 * self.scene.plan.latency } else { STORE_TIMEOUT }
    }

    /// A trip for the turn, one for each other limit, one for the ticket, and the timer's rounding.
    fn slack(&self) -> Millis {
        (self.scene.gates.len() as Millis + 1) * self.trip() + 1
    }

    /// The earliest that an allowed call's quota can have been taken, or its turn have come.
    fn taken_from(&self, record: &Record) -> Millis {
        record.ended.saturating_sub(self.slack()).max(record.call.at)
    }

    /// When its settling is known to have been carried out.
    fn settled_at(&self, record: &Record) -> Option<Millis> {
        let first = record.settles.iter().find(|settle| settle.result == Some(Ok(Settled::Now)));
        first.map(|settle| settle.to).filter(|_| self.scene.is_calm())
    }

    fn keeps_to_limit(&self, index: usize) -> Finding {
        let gate = self.scene.gates[index];
        let mut passed: Vec<&Record> =
            self.records.iter().filter(|it| it.is_allowed() && it.call.gates >> index & 1 == 1).collect();
        passed.sort_by_key(|record| record.ended);
        for (position, last) in passed.iter().enumerate() {
            let (now, mut total, mut earliest) = (last.ended, 0, last.ended);
            for record in passed[..=position].iter().rev() {
                let from = self.taken_from(record);
                earliest = earliest.min(from);
                let (counts, refilled) = match gate.shape {
                    Shape::Bucket => (true, gate.capacity * (now - earliest) / gate.period),
                    Shape::Sliding | Shape::InFlight => (now < from + gate.period, 0),
                    Shape::Fixed => {
                        let window = |at| self.scene.plan.store_clock(0, at) / gate.period;
                        (window(from) == window(now), 0)
                    }
                };
                total += if counts { record.least_counted(gate, now) } else { 0 };
                if total > gate.capacity + refilled {
                    return Err(format!("{gate:?} let {total} through from {earliest} to {now} ms"));
                }
            }
        }
        Ok(())
    }

    /// A last try may begin just as `max_wait` ends, and a denial then reads the limits once more.
    fn is_in_time(&self, record: &Record) -> bool {
        let took = record.ended - record.call.at;
        took <= record.call.max_wait + self.slack() + self.trip()
            && record.call.deadline.is_none_or(|deadline| took < deadline)
    }

    /// A bucket's order holds across replicas, and a window's within each.
    fn overtook_nobody(&self, record: &Record) -> bool {
        let is_rival = |other: &Record| match self.scene.theme {
            Theme::Turns => true,
            Theme::Line => other.replica == record.replica,
            _ => false,
        };
        let is_overtaken = |other: &Record| {
            other.call.at + self.trip() < record.call.at && record.ended < self.taken_from(other)
        };
        !record.is_allowed()
            || !self.records.iter().any(|it| it.is_allowed() && is_rival(it) && is_overtaken(it))
    }

    /// It is released no later than an ideal bucket would, or denied at once if that is too late.
    fn got_the_next_turn(&self, record: &Record) -> bool {
        if self.scene.theme != Theme::Turns || !self.scene.is_calm() {
            return true;
        }
        let (gate, asked) = (self.scene.gates[0], record.call.at + self.trip());
        let step = gate.period / gate.capacity;
        let ahead = self.records.iter().filter(|other| {
            !std::ptr::eq(*other, record)
                && other.call.at <= asked
                && self.may_have_a_turn(other, record.call.at)
        });
        let empty_at = ahead.fold(0, |empty_at, other| (other.call.at + self.trip()).max(empty_at) + step);
        let turn = (empty_at + step).saturating_sub(gate.period).max(asked) + self.slack();
        match record.end {
            End::Denied { .. } if !self.met_a_restart(record) => {
                turn > record.call.at + record.patience() && record.ended <= asked + self.slack()
            }
            _ => record.ended <= turn,
        }
    }

    fn met_a_restart(&self, record: &Record) -> bool {
        self.scene.plan.faults.events.iter().any(|(at, _)| (record.call.at..=record.ended).contains(at))
    }

    /// A denial reserves nothing, unless the turn was only just too late. A cancelled call gives its
    /// turn back if it is the last, and has surely yet to come.
    fn may_have_a_turn(&self, record: &Record, at: Millis) -> bool {
        let (asked, back) = (record.call.at, record.ended + self.slack());
        match record.end {
            _ if self.met_a_restart(record) => true,
            End::Denied { retry_after } => retry_after.is_some_and(|wait| wait <= record.patience()),
            End::Cancelled => {
                let near = |other: &&Record| asked <= other.call.at + self.trip() && other.call.at <= back;
                let still_ahead = |other: &Record| {
                    other.is_allowed() && other.call.at < asked && back < self.taken_from(other)
                };
                record.ended <= asked + self.trip()
                    || at <= back + DENIAL_MEMORY
                    || self.records.iter().filter(near).count() > 1
                    || !self.records.iter().any(still_ahead)
            }
            End::Allowed | End::Crashed => true,
        }
    }

    fn was_settled_once(&self, record: &Record) -> bool {
        let count = |result| record.settles.iter().filter(|it| it.result == Some(Ok(result))).count();
        let (tries, now) = (record.settles.len(), count(Settled::Now));
        let is_untroubled = self.scene.is_calm() && record.settles.iter().all(|it| it.result.is_some());
        if is_untroubled && tries > 0 { (now, count(Settled::Before)) == (1, tries - 1) } else { now <= 1 }
    }

    /// The least and the most that the store may count of a budget in the end.
    fn budget_spent(&self) -> (u64, u64) {
        if self.scene.theme != Theme::Budget {
            return (0, u64::MAX);
        }
        let bounds = |record: &Record| {
            let (estimate, cost) = (record.call.cost, record.true_cost());
            match record.end {
                End::Denied { .. } => (0, 0),
                End::Cancelled | End::Crashed => (0, estimate),
                End::Allowed if record.settles.is_empty() => (estimate, estimate),
                End::Allowed if self.settled_at(record).is_some() => (cost, cost),
                End::Allowed => (estimate.min(cost), estimate.max(cost)),
            }
        };
        let (least, most) =
            self.records.iter().map(bounds).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        // A lost reply leaves its claim behind, and a crash its leases.
        let loses_leases = self.scene.gates[0].capacity > 1000 && self.scene.plan.faults.has_crashes();
        (least, if self.scene.is_calm() && !loses_leases { most } else { u64::MAX })
    }

    /// A place comes back when it is settled, and else at most a 64th of its time to live late.
    fn got_a_free_place(&self, record: &Record) -> bool {
        let is_judged = self.scene.theme == Theme::Places
            && matches!(record.end, End::Denied { .. })
            && record.call.max_wait == 0
            && (self.scene.is_calm() || record.call.at >= self.scene.plan.faults.calm_from());
        let gate = self.scene.gates[0];
        let may_hold = |other: &&Record| {
            let expiry = other.ended + self.trip() + gate.period + gate.period.div_ceil(64);
            let freed = self.settled_at(other).map_or(expiry, |at| at.min(expiry));
            !matches!(other.end, End::Denied { .. })
                && other.call.at <= record.ended
                && record.call.at <= freed + DENIAL_MEMORY + self.scene.plan.latency
        };
        !is_judged || self.records.iter().filter(may_hold).count() as u64 >= gate.capacity
    }
}
