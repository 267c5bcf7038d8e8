use jiff::Timestamp;
use jiff::tz::TimeZone;
use quotaline_core::CalendarUnit::{Day, Month, Week, Year};
use quotaline_core::{Calendar, Time};

fn time(text: &str) -> Time {
    Time::from_micros(text.parse::<Timestamp>().unwrap().as_microsecond() as u64)
}

#[test]
fn windows_run_from_midnight_to_midnight_in_their_zone() {
    for (unit, count, zone, now, start, end) in [
        (Month, 1, "Europe/Berlin", "2028-02-29T22:59:59Z", "2028-01-31T23:00Z", "2028-02-29T23:00Z"),
        (Month, 1, "Europe/Berlin", "2028-02-29T23:00:00Z", "2028-02-29T23:00Z", "2028-03-31T22:00Z"),
        (Month, 3, "UTC", "2027-12-31T12:00Z", "2027-10-01T00:00Z", "2028-01-01T00:00Z"),
        (Year, 1, "Asia/Kolkata", "2027-12-31T19:00Z", "2027-12-31T18:30Z", "2028-12-31T18:30Z"),
        (Week, 1, "America/New_York", "2027-03-14T12:00Z", "2027-03-08T05:00Z", "2027-03-15T04:00Z"),
        // This day has no midnight: the clocks jump from 00:00 to 01:00.
        (Day, 1, "America/Havana", "2024-03-10T12:00Z", "2024-03-10T05:00Z", "2024-03-11T04:00Z"),
    ] {
        let calendar = Calendar { unit, count, zone: TimeZone::get(zone).unwrap() };
        let window = [0, 1].map(|ahead| calendar.boundary(time(now), ahead));
        assert_eq!(window, [time(start), time(end)], "{count} {unit:?} in {zone} at {now}");
    }
}
