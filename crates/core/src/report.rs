//! What a caller saw of the thing that an adaptive limit protects, and the feedback that it amounts to.

use crate::{Feedback, Limit, Signal, Span};

/// Between the two the rate stays, so that it settles instead of swinging.
const LOW_PRESSURE: f64 = 0.5;
const HIGH_PRESSURE: f64 = 0.8;
/// A device with a broken clock must not stop its own polling for good.
const LONGEST_PAUSE: Span = Span::DAY;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Report {
    /// False if the call was throttled or failed.
    pub succeeded: Option<bool>,
    pub response_time: Option<Span>,
    /// From 0 to 1.
    pub pressure: Option<f64>,
    pub retry_after: Option<Span>,
}

impl Report {
    /// The worst news counts. A response time says nothing to a limit without a target latency.
    pub fn feedback(&self, limit: &Limit) -> Feedback {
        let signal_of = |is_well| if is_well { Signal::Faster } else { Signal::Slower };
        let pause = self.retry_after.unwrap_or_default().min(LONGEST_PAUSE);
        let signals = [
            self.succeeded.map(signal_of),
            self.response_time.zip(limit.target_latency()).map(|(time, target)| signal_of(time <= target)),
            self.pressure.map(|pressure| match pressure {
                ..=LOW_PRESSURE => Signal::Faster,
                HIGH_PRESSURE.. => Signal::Slower,
                _ => Signal::Steady,
            }),
            (pause > Span::ZERO).then_some(Signal::Slower),
        ];
        let worst_first = [Signal::Slower, Signal::Steady, Signal::Faster];
        let signal = worst_first.into_iter().find(|signal| signals.contains(&Some(*signal)));
        Feedback { signal: signal.unwrap_or_default(), pause }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Amount;

    #[test]
    fn the_worst_news_counts() {
        let plain = Limit::token_bucket(10.0, Span::SECOND, Amount::ONE).with_floor(0.1);
        let timed = plain.clone().with_target_latency(Span::from_millis(200));
        let (none, took) = (Report::default(), |millis| Some(Span::from_millis(millis)));
        let ok = Report { succeeded: Some(true), ..none };
        for (limit, report, signal) in [
            (&plain, ok, Signal::Faster),
            (&plain, Report { succeeded: Some(false), pressure: Some(0.0), ..none }, Signal::Slower),
            (&plain, Report { response_time: took(9000), ..none }, Signal::Steady),
            (&timed, Report { response_time: took(200), ..none }, Signal::Faster),
            (&timed, Report { response_time: took(201), ..ok }, Signal::Slower),
            (&plain, Report { pressure: Some(0.5), ..none }, Signal::Faster),
            (&plain, Report { pressure: Some(0.6), ..ok }, Signal::Steady),
            (&plain, Report { pressure: Some(0.8), ..ok }, Signal::Slower),
            (&plain, Report { retry_after: took(1), ..ok }, Signal::Slower),
        ] {
            assert_eq!(report.feedback(limit).signal, signal, "{report:?}");
        }
        assert_eq!(Report { retry_after: Some(Span::MAX), ..none }.feedback(&plain).pause, Span::DAY);
    }
}
