//! Limits as people write them: `"100/min"`, with an algorithm, a burst or a time zone.

use std::str::FromStr;

use jiff::tz::TimeZone;
use quotaline_core::{Algorithm, Amount, Calendar, CalendarUnit, Limit, Priority, Span};

/// Why a limit cannot be built. `key` is the key of a limit's table that is at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct LimitError {
    pub key: &'static str,
    pub message: String,
    pub hint: &'static str,
}

fn fault<T>(key: &'static str, message: impl Into<String>, hint: &'static str) -> Result<T, LimitError> {
    Err(LimitError { key, message: message.into(), hint })
}

/// Each unit's length, its calendar unit and its names, longest unit first.
const UNITS: [(Span, Option<CalendarUnit>, &[&str]); 8] = [
    (Span::from_secs(365 * 86_400), Some(CalendarUnit::Year), &["year", "years", "y", "yr"]),
    (Span::from_secs(30 * 86_400), Some(CalendarUnit::Month), &["month", "months", "mo"]),
    (Span::from_secs(7 * 86_400), Some(CalendarUnit::Week), &["w", "week", "weeks", "wk"]),
    (Span::DAY, Some(CalendarUnit::Day), &["d", "day", "days"]),
    (Span::HOUR, None, &["h", "hour", "hours", "hr", "hrs"]),
    (Span::MINUTE, None, &["m", "min", "mins", "minute", "minutes"]),
    (Span::SECOND, None, &["s", "sec", "secs", "second", "seconds"]),
    (Span::from_millis(1), None, &["ms", "millisecond", "milliseconds"]),
];

/// Such as `s`, `90 s`, `1.5h`, `1h30m` or `3 months`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Period {
    /// With a month of 30 days and a year of 365.
    pub length: Span,
    /// Set if it was written as a whole number of days, weeks, months or years.
    pub calendar: Option<(CalendarUnit, u16)>,
}

impl FromStr for Period {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        let text = text.trim();
        let (mut period, mut rest) = period_term(text)?;
        while !rest.is_empty() {
            if !rest.starts_with(|c: char| c.is_ascii_digit()) {
                return fault("rate", format!("`{text}` is not a period"), PERIOD_HINT);
            }
            let (term, after) = period_term(rest)?;
            (period, rest) = (Self { length: period.length + term.length, calendar: None }, after);
        }
        if period.length < Limit::MIN_PERIOD || period.length == Span::MAX {
            let message = format!("the period `{text}` is out of range");
            return fault("rate", message, "a period is at least 10 ms and less than 100 years");
        }
        Ok(period)
    }
}

const PERIOD_HINT: &str = "write a period such as s, 30s, 5m or 2h, in ms, s, m, h, d, w, month or year";

/// Reads one count and unit, and returns what follows them.
fn period_term(text: &str) -> Result<(Period, &str), LimitError> {
    let (count, rest) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
    if unit == "M" {
        return fault("rate", "`M` could be a minute or a month", "write `min` or `month`");
    }
    let known = UNITS.iter().find(|(.., names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit)));
    let Some(&(length, calendar_unit, _)) = known else {
        let message =
            if unit.is_empty() { "the period has no unit".into() } else { format!("unknown unit `{unit}`") };
        return fault("rate", message, PERIOD_HINT);
    };
    let count = if count.is_empty() { 1.0 } else { number(count)? };
    let whole = count.fract() == 0.0 && count <= f64::from(u16::MAX);
    if count.fract() != 0.0 && matches!(calendar_unit, Some(CalendarUnit::Month | CalendarUnit::Year)) {
        return fault("rate", "months and years must be whole", "write it in days, such as 45d");
    }
    let length = Span::from_micros((count * length.micros() as f64).round() as u64);
    let calendar = calendar_unit.filter(|_| whole).map(|unit| (unit, count as u16));
    Ok((Period { length, calendar }, rest.trim_start()))
}

fn number(text: &str) -> Result<f64, LimitError> {
    let text = text.trim();
    match text.replace('_', "").parse() {
        Ok(number) if text.starts_with(|c: char| c.is_ascii_digit() || c == '.') => Ok(number),
        _ => fault(
            "rate",
            format!("`{text}` is not a number of 0 or more"),
            "write digits, such as 10000 or 10_000, with `.` before a fraction",
        ),
    }
}

/// `N/period`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: f64,
    pub period: Period,
}

impl FromStr for Rate {
    type Err = LimitError;

    fn from_str(text: &str) -> Result<Self, LimitError> {
        let Some((count, period)) = text.split_once('/') else {
            return fault("rate", format!("`{text}` is not a rate"), "write N/period, such as \"100/m\"");
        };
        let rate = Self { count: number(count)?, period: period.parse()? };
        // In much of the world this is a thousand, and elsewhere it is one.
        if count.trim().ends_with(".000") && rate.count > 0.0 {
            let message = format!("the point in `{}` is ambiguous", count.trim());
            return fault("rate", message, "write thousands as 1000 or 1_000");
        }
        Ok(rate)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlgorithmName {
    SlidingWindow,
    FixedWindow,
    TokenBucket,
}

impl AlgorithmName {
    pub const ALL: [(&str, Self); 3] = [
        ("sliding-window", Self::SlidingWindow),
        ("fixed-window", Self::FixedWindow),
        ("token-bucket", Self::TokenBucket),
    ];
}

/// A limit's table.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitDef {
    pub rate: Rate,
    pub algorithm: Option<AlgorithmName>,
    pub burst: Option<u64>,
    pub time_zone: Option<String>,
}

impl From<Rate> for LimitDef {
    fn from(rate: Rate) -> Self {
        Self { rate, algorithm: None, burst: None, time_zone: None }
    }
}

impl LimitDef {
    pub fn build(&self) -> Result<Limit, LimitError> {
        let Rate { count, period } = self.rate;
        if !(0.0..=Limit::MAX_CAPACITY.get() as f64).contains(&count) {
            return fault("rate", "the number is out of range", "N is 0 to 10^15");
        }
        let by_months = matches!(period.calendar, Some((CalendarUnit::Month | CalendarUnit::Year, _)));
        let algorithm = match self.algorithm {
            Some(algorithm) => algorithm,
            None if by_months || self.time_zone.is_some() => AlgorithmName::FixedWindow,
            None => AlgorithmName::SlidingWindow,
        };
        if self.time_zone.is_some() && (algorithm != AlgorithmName::FixedWindow || period.calendar.is_none())
        {
            let message = "only a fixed window of whole days, weeks, months or years has a time zone";
            return fault("time_zone", message, "remove `time_zone`, or write a rate such as \"100/d\"");
        }
        match algorithm {
            AlgorithmName::TokenBucket => self.bucket(),
            AlgorithmName::SlidingWindow => Ok(Limit::sliding_window(self.window_capacity()?, period.length)),
            AlgorithmName::FixedWindow => self.fixed_window(),
        }
    }

    fn window_capacity(&self) -> Result<Amount, LimitError> {
        const HINT: &str = "set algorithm = \"token-bucket\"";
        if self.burst.is_some() {
            return fault("burst", "only a token bucket has a burst", HINT);
        }
        if self.rate.count.fract() != 0.0 {
            return fault("rate", "only a token bucket has a fractional rate", HINT);
        }
        Ok(Amount::new(self.rate.count as u64))
    }

    fn fixed_window(&self) -> Result<Limit, LimitError> {
        let capacity = self.window_capacity()?;
        let zone = match self.time_zone.as_deref().map(|name| (name, TimeZone::get(name))) {
            None => TimeZone::UTC,
            Some((_, Ok(zone))) => zone,
            Some((name, Err(_))) => {
                let hint = "use an IANA name, such as \"Europe/Berlin\"";
                return fault("time_zone", format!("unknown time zone `{name}`"), hint);
            }
        };
        Ok(match self.rate.period.calendar {
            // A day in UTC is the same window as 24 hours, so both must have the same counter.
            Some((unit, count)) if unit != CalendarUnit::Day || zone.iana_name() != Some("UTC") => {
                Limit::calendar_window(capacity, Calendar { unit, count, zone })
            }
            _ => Limit::fixed_window(capacity, self.rate.period.length),
        })
    }

    fn bucket(&self) -> Result<Limit, LimitError> {
        let Rate { count, period } = self.rate;
        let burst = self.burst.unwrap_or((count as u64).max(1));
        if count > 0.0 && !(1..=Limit::MAX_CAPACITY.get()).contains(&burst) {
            return fault("burst", "the burst is out of range", "a burst is 1 to 10^15");
        }
        // A bucket that never refills has no true time to retry, so it holds nothing.
        let burst = if count == 0.0 { Amount::ZERO } else { Amount::new(burst) };
        Ok(Limit::token_bucket(count, period.length, burst))
    }
}

/// Such as `1h`, `90s` or `3month`.
pub(crate) fn describe_period(limit: &Limit) -> String {
    match limit.algorithm() {
        Algorithm::CalendarWindow(calendar) => describe_span(limit.period(), Some(calendar.unit)),
        _ => describe_span(limit.period(), None),
    }
}

pub(crate) fn describe_span(span: Span, calendar_unit: Option<CalendarUnit>) -> String {
    let micros = span.micros();
    let unit = UNITS.iter().find(|(length, unit, _)| match calendar_unit {
        Some(_) => *unit == calendar_unit,
        None => *length <= Span::DAY && micros.is_multiple_of(length.micros()),
    });
    let (length, _, names) = unit.unwrap_or(&UNITS[UNITS.len() - 1]);
    format!("{}{}", micros as f64 / length.micros() as f64, names[0])
}

/// Such as `50/1s token-bucket, burst 200`.
pub fn describe_limit(limit: &Limit) -> String {
    let (rate, period) = (limit.rate(), describe_period(limit));
    let mut text = match limit.algorithm() {
        _ if limit.is_in_flight() => format!("{rate} in flight, ttl {period}"),
        Algorithm::SlidingWindow => format!("{rate}/{period} sliding-window"),
        Algorithm::FixedWindow => format!("{rate}/{period} fixed-window"),
        Algorithm::CalendarWindow(calendar) => {
            format!("{rate}/{period} fixed-window, {}", calendar.zone.iana_name().unwrap_or_default())
        }
        Algorithm::TokenBucket { .. } => {
            format!("{rate}/{period} token-bucket, burst {}", limit.capacity().get())
        }
    };
    if limit.warm_up() > Span::ZERO {
        text += &format!(", warm-up {}", describe_span(limit.warm_up(), None));
    }
    if limit.is_adaptive() {
        // In single precision, which hides the rounding of the product.
        text += &format!(", adaptive down to {}/{period}", (rate * limit.floor()) as f32);
    }
    if let Some(target) = limit.target_latency() {
        text += &format!(", target latency {}", describe_span(target, None));
    }
    if limit.has_reserve() {
        let [normal, low] = [Priority::Normal, Priority::Low].map(|priority| {
            let mut limit = limit.clone();
            limit.narrow_to(priority);
            limit.capacity().get()
        });
        text += &format!(", up to {normal} for normal priority and {low} for low");
    }
    text
}
