//! What goes wrong in a run, and when.

use std::ops::Range;

use rand::RngExt;

use crate::plan::{Dice, HOUR, Kind, Millis, pick};

/// Shared counting must have resumed this long after the last fault.
const RECOVERY: Millis = 3000;

/// What befalls a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Up to this much longer each way, which is past some deadlines but within the timeout.
    Slow(Millis),
    Refused,
    LostRequest,
    LostReply,
    /// Past the timeout, so that newer batches overtake it.
    LateRequest,
    LateReply,
}

/// Trouble between some seats and some shards. Where every request is lost, it is a network partition.
#[derive(Clone, Debug)]
pub struct Outage {
    pub during: Range<Millis>,
    /// One bit for each.
    pub seats: u64,
    pub shard: Option<usize>,
    pub mishap: Mishap,
    pub chance: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Crash { seat: usize },
    Shutdown { seat: usize },
    RestartEmpty { shard: usize },
    StepBack { shard: usize, by: Millis },
}

#[derive(Clone, Debug, Default)]
pub struct Faults {
    /// Every fault begins and ends in this span.
    pub storm: Range<Millis>,
    pub outages: Vec<Outage>,
    /// In order.
    pub events: Vec<(Millis, Event)>,
}

impl Faults {
    pub fn new(dice: &mut Dice, kind: Kind, seats: usize, shards: usize) -> Self {
        let mut faults = Self::default();
        let mut span = 0..4000;
        if kind == Kind::Stormy {
            span = pick(dice, &[0, 500, 1200])..dice.random_range(2500..4500);
            faults.storm = span.clone();
            faults.outages = (0..dice.random_range(0..=3)).map(|_| outage(dice, &span, shards)).collect();
        }
        for _ in 0..if kind == Kind::Overload { 0 } else { dice.random_range(0..=3) } {
            let (seat, shard) = (dice.random_range(0..seats), dice.random_range(0..shards));
            let by = pick(dice, &[20, 300, 900, 5000, HOUR]);
            let events = [
                Event::Shutdown { seat },
                Event::Crash { seat },
                Event::RestartEmpty { shard },
                Event::StepBack { shard, by },
            ];
            let event = if kind == Kind::Stormy { pick(dice, &events) } else { events[0] };
            faults.events.push((dice.random_range(span.clone()), event));
        }
        faults.events.sort_by_key(|(at, _)| *at);
        faults
    }

    /// When the span without faults begins.
    pub fn calm_from(&self) -> Millis {
        if self.storm.is_empty() { 0 } else { self.storm.end + RECOVERY }
    }

    pub fn mishap(&self, dice: &mut Dice, seat: usize, shard: usize, at: Millis) -> Option<Mishap> {
        let strikes = |outage: &&Outage| {
            outage.during.contains(&at)
                && outage.seats >> seat & 1 == 1
                && outage.shard.is_none_or(|struck| struck == shard)
                && dice.random_bool(outage.chance)
        };
        self.outages.iter().find(strikes).map(|outage| outage.mishap)
    }

    pub fn has_crashes(&self) -> bool {
        self.events.iter().any(|(_, event)| matches!(event, Event::Crash { .. }))
    }

    /// When a shard's clock steps back, and by how much.
    pub fn steps(&self, of: usize) -> impl Iterator<Item = (Millis, Millis)> {
        self.events.iter().filter_map(move |&(at, event)| match event {
            Event::StepBack { shard, by } if shard == of => Some((at, by)),
            _ => None,
        })
    }

    /// How often a shard has lost its data so far.
    pub fn restarts(&self, shard: usize, by: Millis) -> usize {
        self.events.iter().filter(|&&(at, event)| at <= by && event == Event::RestartEmpty { shard }).count()
    }
}

fn outage(dice: &mut Dice, storm: &Range<Millis>, shards: usize) -> Outage {
    use Mishap::{LateReply, LateRequest, LostReply, LostRequest, Refused, Slow};
    let start = if dice.random_bool(0.3) { storm.start } else { dice.random_range(storm.clone()) };
    Outage {
        during: start..dice.random_range(start..=storm.end),
        seats: if dice.random_bool(0.5) { u64::MAX } else { dice.random() },
        shard: dice.random_bool(0.4).then(|| dice.random_range(0..shards)),
        mishap: pick(
            dice,
            &[Slow(15), Slow(200), Refused, Refused, LostRequest, LostReply, LateRequest, LateReply],
        ),
        chance: pick(dice, &[0.1, 0.5, 1.0, 1.0]),
    }
}
