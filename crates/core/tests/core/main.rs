//! The counters against naive models, and at their edges.

mod calendar;
mod models;
mod ruling;
mod timelines;

use quotaline_core::{Amount, Charge, Counter, Limit, Namespace, Span, Time};

/// 2027-01-01 00:00:00 UTC.
const START: Time = Time::from_micros(1_798_761_600_000_000);

fn at_ms(millis: u64) -> Time {
    START + Span::from_millis(millis)
}

fn charge(limit: &Limit, amount: u64) -> Charge {
    Charge::new(Namespace::new([]).counter([]), limit.clone(), Amount::new(amount))
}

/// One call on one counter. A denial gives its wait, if any would help.
fn call(counter: &mut Counter, limit: &Limit, amount: u64, now: Time) -> Result<(), Option<Span>> {
    let charge = charge(limit, amount);
    let need = charge.need([]);
    if !counter.fits(&charge, need, now) {
        return Err(counter.standing(limit, Some(need), now).retry_after);
    }
    counter.apply(&charge, now);
    Ok(())
}
