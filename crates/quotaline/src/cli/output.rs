//! What commands print. A reader that has gone away, as `head` does, is no error.

use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use anyhow::Context;
use jiff::SignedDuration;

pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match writeln!(stdout, "{}", text.trim_end()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

/// To standard error. If that fails, there is nowhere left to say so.
pub fn complain(text: &str) {
    let _ = writeln!(io::stderr(), "{}", text.trim_end());
}

/// Rows with their columns aligned.
pub fn table<const COLUMNS: usize>(rows: &[[String; COLUMNS]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

/// Such as `250ms`, `42s` or `2d 3h 20s`. Rounded up, so that waiting this long is enough.
pub fn duration(duration: Duration) -> String {
    const DAY_SECS: u64 = 86_400;
    let millis = duration.as_nanos().div_ceil(1_000_000) as u64;
    if millis < 1000 {
        return format!("{millis}ms");
    }
    let secs = millis.div_ceil(1000);
    match (secs / DAY_SECS, SignedDuration::from_secs((secs % DAY_SECS) as i64)) {
        (0, rest) => format!("{rest:#}"),
        (days, SignedDuration::ZERO) => format!("{days}d"),
        (days, rest) => format!("{days}d {rest:#}"),
    }
}

/// Time that has passed, to the millisecond: `1s 298ms`.
pub fn elapsed(time: Duration) -> String {
    format!("{:#}", SignedDuration::from_millis(time.as_millis().max(1) as i64))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elapsed_time_keeps_its_milliseconds() {
        let shown = [250_400, 1_298_300, 2_000_000].map(|micros| elapsed(Duration::from_micros(micros)));
        assert_eq!(shown, ["250ms", "1s 298ms", "2s"]);
    }

    #[test]
    fn durations_are_rounded_up() {
        for (micros, shown) in [
            (0, "0ms"),
            (249_001, "250ms"),
            (999_001, "1s"),
            (59_000_001, "1m"),
            (86_400_000_000, "1d"),
            (183_620_000_000, "2d 3h 20s"),
        ] {
            assert_eq!(duration(Duration::from_micros(micros)), shown);
        }
    }
}
