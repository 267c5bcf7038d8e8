//! The limits of one `rate_limit`.

use jiff::tz::TimeZone;
use quotaline_core::{Calendar, CalendarUnit, Limit, Span};

use super::{LimitConfig, Options, RateLimitConfig};
use crate::problem::suggest;
use crate::{AlgorithmName, LimitDef, LimitOverride, Period, Problem, Rate};

const UNITS: [&str; 7] = ["second", "minute", "hour", "day", "week", "month", "year"];
const MONTH: Span = Span::from_secs(30 * 86_400);
const MAX_LIMITS: usize = 16;

/// None at all for an unlimited rule.
pub(super) fn build(config: &RateLimitConfig, options: Options) -> Result<Vec<Limit>, Problem> {
    let own = &config.limit;
    if config.unlimited {
        if unit(own).is_some() || own.has_our_keys() || !config.limits.is_empty() {
            return Err(fault(own, "an unlimited rule has no unit or other limit", "remove one of the two"));
        }
        return Ok(Vec::new());
    }
    let has_own = !own.unit.value.is_empty() || own.requests_per_unit.is_some() || own.has_our_keys();
    let mut limits = Vec::<Limit>::new();
    for written in Some(own).filter(|_| has_own || config.limits.is_empty()).into_iter().chain(&config.limits)
    {
        let limit =
            definition(written, options)?.build().map_err(|it| fault(written, it.message, it.hint))?;
        if limits.iter().any(|earlier| earlier.shares_counter_with(&limit)) {
            return Err(fault(
                written,
                "two limits have the same algorithm and period",
                "keep the lower one",
            ));
        }
        if limits.len() == MAX_LIMITS {
            return Err(fault(written, format!("a rule has at most {MAX_LIMITS} limits"), "remove some"));
        }
        limits.push(limit);
    }
    Ok(limits)
}

/// The limit that a descriptor brings along.
pub(super) fn of_override(limit: LimitOverride, options: Options) -> Limit {
    if options.calendar_months && limit.period == MONTH {
        let month = Calendar { unit: CalendarUnit::Month, count: 1, zone: TimeZone::UTC };
        return Limit::calendar_window(limit.requests, month);
    }
    Limit::fixed_window(limit.requests, limit.period)
}

impl LimitConfig {
    fn has_our_keys(&self) -> bool {
        self.unit_multiplier.is_some()
            || self.rate.is_some()
            || self.algorithm.is_some()
            || self.burst.is_some()
            || self.time_zone.is_some()
    }
}

fn fault(limit: &LimitConfig, message: impl Into<String>, hint: impl Into<String>) -> Problem {
    Problem { location: limit.unit.at.clone(), ..Problem::error(message).hint(hint) }
}

fn unit(limit: &LimitConfig) -> Option<&'static str> {
    UNITS.into_iter().find(|unit| unit.eq_ignore_ascii_case(&limit.unit.value))
}

/// A `rate` means what it means in a native policy. A `unit` is a fixed window unless told otherwise.
fn definition(limit: &LimitConfig, options: Options) -> Result<LimitDef, Problem> {
    let (rate, algorithm) = match limit.rate {
        None => (rate_by_unit(limit, options)?, limit.algorithm.or(Some(AlgorithmName::FixedWindow))),
        Some(rate)
            if limit.unit.value.is_empty() && limit.requests_per_unit.or(limit.unit_multiplier).is_none() =>
        {
            (rate, limit.algorithm)
        }
        Some(_) => {
            return Err(fault(
                limit,
                "`rate` takes the place of `unit` and `requests_per_unit`",
                "keep one form",
            ));
        }
    };
    Ok(LimitDef { rate, algorithm, burst: limit.burst, time_zone: limit.time_zone.clone() })
}

fn rate_by_unit(limit: &LimitConfig, options: Options) -> Result<Rate, Problem> {
    let written = &limit.unit.value;
    let Some(unit) = unit(limit) else {
        let message = if written.is_empty() {
            "the limit has no `unit`".into()
        } else {
            format!("unknown unit `{written}`")
        };
        return Err(fault(limit, message, suggest(written, &UNITS)));
    };
    let period = format!("{} {unit}", limit.unit_multiplier.unwrap_or(1));
    let period = period.parse::<Period>().map_err(|error| fault(limit, error.message, error.hint))?;
    let by_calendar = limit.time_zone.is_some() || (options.calendar_months && unit == "month");
    let period = Period { calendar: period.calendar.filter(|_| by_calendar), ..period };
    Ok(Rate { count: limit.requests_per_unit.unwrap_or(0).into(), period })
}
