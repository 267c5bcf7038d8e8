//! The calls of a run.

use rand::RngExt;

use crate::plan::{Dice, Kind, Millis, Plan, pick};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub at: Millis,
    pub seat: usize,
    pub user: usize,
    /// One bit for each rule that applies.
    pub rules: u8,
    pub cost: u64,
    pub deadline: Option<Millis>,
    /// If it is denied, the caller waits as long as it is told to, and tries once more on this seat.
    pub retry_on: Option<usize>,
}

#[derive(Clone, Copy)]
enum Spread {
    Even,
    /// Most calls go to the first few seats.
    Skewed,
    /// All calls go to one seat, and after this long to the next, which leaves leases behind.
    Hopping(Millis),
}

impl Spread {
    fn seat(self, dice: &mut Dice, seats: usize, at: Millis) -> usize {
        match self {
            Self::Even => dice.random_range(0..seats),
            Self::Skewed => (dice.random::<f64>().powi(6) * seats as f64) as usize,
            Self::Hopping(stay) => (at / stay) as usize % seats,
        }
    }
}

/// In order of time. They come in bunches, since a replica leases only what it sees often.
pub fn requests(dice: &mut Dice, plan: &Plan, mean_cost: u64) -> Vec<Request> {
    let overload = plan.kind == Kind::Overload;
    let count = if overload {
        let allowed = plan.rules[0].capacities[0] / mean_cost * plan.load.end / plan.rules[0].period;
        allowed * dice.random_range(15..=30) / 10
    } else {
        dice.random_range(200..900)
    };
    let stay = pick(dice, &[20, 150, 700]);
    let spread = pick(dice, &[Spread::Even, Spread::Skewed, Spread::Hopping(stay)]);
    let (seats, bunch) = (plan.seat_clocks.len(), pick(dice, &[1, 4, 10]));
    let all_rules = (1 << plan.rules.len()) - 1;

    let mut requests = Vec::new();
    let bunches = count / bunch;
    for index in 0..bunches {
        let mut at = (index * plan.load.end + dice.random_range(0..plan.load.end)) / bunches;
        let seat = spread.seat(dice, seats, at);
        for _ in 0..bunch {
            let outsize = !overload && dice.random_bool(0.03);
            // Without faults the store answers well within 100 ms.
            let hurried = plan.faults.storm.contains(&at) && dice.random_bool(0.3);
            requests.push(Request {
                at,
                seat,
                user: dice.random_range(0..plan.users),
                rules: if dice.random_bool(0.7) { all_rules } else { dice.random_range(1..=all_rules) },
                cost: dice.random_range(1..mean_cost * 2) * if outsize { 8 } else { 1 },
                deadline: if hurried {
                    Some(pick(dice, &[1, 3, 5, 20, 20]))
                } else {
                    pick(dice, &[None, Some(100), Some(2000)])
                },
                retry_on: (!overload && dice.random_bool(0.1)).then(|| spread.seat(dice, seats, at)),
            });
            at += dice.random_range(0..=3);
        }
    }
    requests.retain(|request| plan.load.contains(&request.at));
    requests.sort_by_key(|request| request.at);
    requests
}
