//! A limit in whole numbers, for the formats that have no fractions.

use quotaline_core::Limit;

const MILLION: u64 = 1_000_000;

/// `count` in every `seconds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WholeRate {
    pub count: u64,
    pub seconds: u64,
}

impl WholeRate {
    /// The same rate over the fewest periods that make both numbers whole: 0.5 a second is 1 in 2 s, and
    /// 5 in 100 ms is 50 in 1 s. A rate is read to six decimal places.
    pub fn of(limit: &Limit) -> Self {
        let (rate, micros) = (limit.rate(), limit.period().micros());
        let units = rate as u64;
        if units as f64 == rate && micros % MILLION == 0 {
            return Self { count: units, seconds: micros / MILLION };
        }
        let millionths = (rate.fract() * MILLION as f64).round() as u64;
        let periods = MILLION / gcd(gcd(MILLION, millionths), micros);
        let times = |whole: u64, millionths: u64| {
            whole.saturating_mul(periods).saturating_add(millionths * periods / MILLION)
        };
        Self { count: times(units, millionths), seconds: times(micros / MILLION, micros % MILLION) }
    }
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use quotaline_core::{Amount, Span};

    use super::*;

    #[test]
    fn takes_the_fewest_periods_that_are_whole() {
        for (rate, period_ms, count, seconds) in [
            (10.0, 1000, 10, 1),
            (3000.0, 3_600_000, 3000, 3600),
            (0.0, 60_000, 0, 60),
            (0.5, 1000, 1, 2),
            (0.1, 1000, 1, 10),
            (2.5, 60_000, 5, 120),
            (5.0, 100, 50, 1),
            (3.0, 1500, 6, 3),
            (0.25, 300, 5, 6),
            (1e15, 10, 100_000_000_000_000_000, 1),
            (1e15, 11, 1_000_000_000_000_000_000, 11),
        ] {
            let limit = Limit::token_bucket(rate, Span::from_millis(period_ms), Amount::ONE);
            assert_eq!(WholeRate::of(&limit), WholeRate { count, seconds }, "{rate} in {period_ms} ms");
        }
    }
}
