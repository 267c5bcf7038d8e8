//! Windows that follow the calendar of a time zone, and so differ in length.

use jiff::civil::{Date, date};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::{Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CalendarUnit {
    Day,
    /// Starts on Monday.
    Week,
    Month,
    Year,
}

/// Windows of `count` units that start at midnight in `zone`.
///
/// Runs of months are counted from January, so three months are the usual quarters. Runs of days and
/// weeks are counted from Monday, 5 January 1970.
#[derive(Clone, Debug, PartialEq)]
pub struct Calendar {
    pub unit: CalendarUnit,
    pub count: u16,
    pub zone: TimeZone,
}

const FIRST_MONDAY: Date = date(1970, 1, 5);
const FIRST_JANUARY: Date = date(0, 1, 1);

impl Calendar {
    /// The usual length of a window, with a month of 30 days and a year of 365.
    pub fn nominal_period(&self) -> Span {
        let days = match self.unit {
            CalendarUnit::Day => 1,
            CalendarUnit::Week => 7,
            CalendarUnit::Month => 30,
            CalendarUnit::Year => 365,
        };
        Span::DAY * days * self.count.into()
    }

    /// The start of the window that lies `ahead` windows after the one that holds `now`.
    pub fn boundary(&self, now: Time, ahead: i64) -> Time {
        self.try_boundary(now, ahead).unwrap_or(Time::MAX)
    }

    fn try_boundary(&self, now: Time, ahead: i64) -> Result<Time, jiff::Error> {
        let today = self.zone.to_datetime(Timestamp::from_microsecond(now.micros() as i64)?).date();
        let count = i64::from(self.count.max(1));
        let start = |position: i64, length: i64| (position.div_euclid(length) + ahead) * length;
        let by_days = |length| {
            let days = today.duration_since(FIRST_MONDAY).as_hours() / 24;
            FIRST_MONDAY.checked_add(0.days().try_days(start(days, length))?)
        };
        let by_months = |length| {
            let months = i64::from(today.year()) * 12 + i64::from(today.month()) - 1;
            FIRST_JANUARY.checked_add(0.months().try_months(start(months, length))?)
        };
        let first_day = match self.unit {
            CalendarUnit::Day => by_days(count),
            CalendarUnit::Week => by_days(count * 7),
            CalendarUnit::Month => by_months(count),
            CalendarUnit::Year => by_months(count * 12),
        }?;
        let midnight = self.zone.to_timestamp(first_day.into())?;
        Ok(Time::from_micros(midnight.as_microsecond().try_into().unwrap_or(0)))
    }
}
