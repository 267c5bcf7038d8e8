//! The load generator: one thread, many connections, flat out or at a fixed rate.

mod connection;
mod crowd;
mod http1;
mod keys;
mod messages;

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use nix::poll::ppoll;

use self::connection::{Connection, Headers};
pub use self::crowd::Crowd;
pub use self::keys::KeyPicker;
pub use self::messages::value_text;
use self::messages::{Method, Template};
use crate::work::{Door, Length, Work};

/// A server that says nothing for this long has failed the round.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);

/// The outcome of some load. Each request of a batch counts as one answer.
pub struct Tally {
    pub allowed: u64,
    pub denied: u64,
    pub errors: u64,
    /// From when each call was due, so that a stall counts against all the calls that it held back.
    pub waits_us: Histogram<u64>,
    pub elapsed: Duration,
}

impl Tally {
    fn new() -> Self {
        let waits_us = Histogram::new_with_max(u32::MAX.into(), 3).expect("valid bounds");
        Self { allowed: 0, denied: 0, errors: 0, waits_us, elapsed: Duration::ZERO }
    }

    pub fn answered(&self) -> u64 {
        self.allowed + self.denied
    }
}

/// When calls are due.
struct Schedule {
    start: Instant,
    length: Length,
    rate: Option<u32>,
    sent: u64,
}

impl Schedule {
    /// When the next call is due, if there is one. A server that falls behind is not sent the backlog.
    fn next_due(&self, now: Instant) -> Option<Instant> {
        let is_over = match self.length {
            Length::Time(length) => now >= self.start + length,
            Length::Calls(calls) => self.sent >= calls,
        };
        (!is_over).then(|| self.rate.map_or(now, |rate| self.start + Duration::from_secs(self.sent) / rate))
    }
}

pub struct Load {
    method: Method,
    template: Template,
    picker: KeyPicker,
    rate: Option<u32>,
    connections: Vec<Connection>,
    turn: usize,
    scratch: Vec<u8>,
}

impl Load {
    pub fn connect(address: SocketAddr, work: &Work, door: Door) -> io::Result<Self> {
        let method = Method::of(work, door);
        let headers = method.grpc_path().map(|path| Headers::new(path, work.timeout));
        let open = |_| Connection::open(address, headers.clone(), work.streams);
        Ok(Self {
            method,
            template: Template::new(work, door),
            picker: KeyPicker::new(work.keys),
            rate: work.rate,
            connections: (0..work.connections).map(open).collect::<io::Result<_>>()?,
            turn: 0,
            scratch: vec![0; 1 << 18],
        })
    }

    /// How many decisions all runs together have asked for.
    pub fn asked(&self) -> u64 {
        self.picker.picked()
    }

    /// Sends calls and waits for all their answers.
    pub fn run(&mut self, length: Length) -> io::Result<Tally> {
        let mut tally = Tally::new();
        let mut schedule = Schedule { start: Instant::now(), length, rate: self.rate, sent: 0 };
        loop {
            let until_next = self.send_due(&mut schedule);
            self.connections.iter_mut().try_for_each(Connection::flush)?;
            let is_idle = self.connections.iter().all(|connection| connection.in_flight() == 0);
            if is_idle && schedule.next_due(Instant::now()).is_none() {
                return Ok(Tally { elapsed: schedule.start.elapsed(), ..tally });
            }
            self.receive(until_next, &mut tally)?;
        }
    }

    /// Queues the calls that are due. Says how long it is until the next, unless only a reply can change things.
    fn send_due(&mut self, schedule: &mut Schedule) -> Option<Duration> {
        let (now, count) = (Instant::now(), self.connections.len());
        loop {
            let due = schedule.next_due(now)?;
            if due > now {
                return Some(due - now);
            }
            let mut others = (1..=count).map(|step| (self.turn + step) % count);
            self.turn = others.find(|&index| self.connections[index].has_room_for(self.template.len()))?;
            self.connections[self.turn].send(self.template.fill(&mut self.picker), due);
            schedule.sent += 1;
        }
    }

    fn receive(&mut self, at_most: Option<Duration>, tally: &mut Tally) -> io::Result<()> {
        let mut interests: Vec<_> = self.connections.iter().map(Connection::interest).collect();
        let ready = ppoll(&mut interests, Some(at_most.unwrap_or(LONGEST_SILENCE).into()), None)?;
        if ready == 0 && at_most.is_none() {
            return Err(io::Error::other(format!("the server said nothing for {LONGEST_SILENCE:?}")));
        }
        let ready: Vec<bool> = interests.iter().map(|interest| interest.any() != Some(false)).collect();
        for (connection, _) in self.connections.iter_mut().zip(ready).filter(|(_, is_ready)| *is_ready) {
            let mut arrival = None;
            connection.receive(&mut self.scratch, |call| {
                self.method.count(&call.reply, tally);
                let wait = *arrival.get_or_insert_with(Instant::now) - call.due;
                tally.waits_us.saturating_record(wait.as_micros() as u64);
            })?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use quotaline_testing::{Port, wait_for};

    use super::*;
    use crate::scenarios::SCENARIOS;

    #[test]
    fn every_call_to_the_baseline_is_counted_as_an_answer_or_an_error() {
        let port = Port::reserve();
        let number = port.number();
        std::thread::spawn(move || crate::baseline::serve(number));
        wait_for("the baseline", || port.is_listening().then_some(()));

        let single = SCENARIOS[0].work;
        for (work, door, calls, allowed, errors) in [
            (single, Door::Check, 1_000, 1_000, 0),
            (Work { rate: Some(2_000), ..single }, Door::Envoy, 200, 200, 0),
            (Work { batch: Some(100), ..single }, Door::Check, 3, 0, 300), // the baseline has no batches
        ] {
            let tally =
                Load::connect(port.address(), &work, door).unwrap().run(Length::Calls(calls)).unwrap();
            assert_eq!((tally.allowed, tally.denied, tally.errors), (allowed, 0, errors), "{door}");
            assert_eq!(tally.waits_us.len(), calls);
        }
    }
}
