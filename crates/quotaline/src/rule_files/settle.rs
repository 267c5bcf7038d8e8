//! Decides when changed files have been written to their end.
//!
//! A file cut between two policies is valid, and loading it would lift the limits in its missing part.
//! So a change counts only once it has stood still, and stands still for longer if it looks unfinished.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use super::Scan;

/// For any change.
pub const QUIET: Duration = Duration::from_millis(100);
/// For one that loses a file or some lines, as a file does while it is being replaced.
const QUIET_AFTER_LOSS: Duration = Duration::from_secs(2);
/// While a writer has a file open. Some never close it.
const QUIET_WHILE_OPEN: Duration = Duration::from_secs(60);

pub struct Settling {
    settled: Scan,
    /// What was last seen, if that differs, and since when.
    candidate: Option<(Scan, Instant)>,
}

impl Settling {
    pub fn new(settled: Scan) -> Self {
        Self { settled, candidate: None }
    }

    pub fn is_waiting(&self) -> bool {
        self.candidate.is_some()
    }

    /// Returns `seen` if it is a change that has now stood still for long enough.
    pub fn observe(&mut self, seen: Scan, writer_open: bool, now: Instant) -> Option<&Scan> {
        let candidate = self.candidate.take();
        if seen.same_content(&self.settled) {
            return None;
        }
        let since = candidate.filter(|(scan, _)| scan.same_content(&seen)).map_or(now, |(_, since)| since);
        let quiet = match writer_open {
            true => QUIET_WHILE_OPEN,
            false if loses_something(&self.settled, &seen) => QUIET_AFTER_LOSS,
            false => QUIET,
        };
        if now - since >= quiet {
            return Some(self.accept(seen));
        }
        self.candidate = Some((seen, since));
        None
    }

    pub fn accept(&mut self, seen: Scan) -> &Scan {
        *self = Self::new(seen);
        &self.settled
    }
}

fn loses_something(before: &Scan, after: &Scan) -> bool {
    let after: HashMap<_, _> = line_counts(after).collect();
    line_counts(before).any(|(path, lines)| after.get(path).is_none_or(|left| *left < lines))
}

fn line_counts(scan: &Scan) -> impl Iterator<Item = (&Path, usize)> {
    scan.files.iter().map(|file| (&*file.path, file.content.split_inclusive(|byte| *byte == b'\n').count()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule_files::RuleFile;

    /// `None` is a missing file.
    fn scan(content: Option<&str>) -> Scan {
        let mut scan = Scan::default();
        scan.files.extend(content.map(|text| RuleFile { path: "a.toml".into(), content: text.into() }));
        scan
    }

    #[test]
    fn a_change_counts_once_it_has_stood_still() {
        let (start, mut settling) = (Instant::now(), Settling::new(scan(Some("a\nb\n"))));
        for (clock_ms, content, writer_open, settles) in [
            (0, Some("a\nB\n"), false, false),
            (99, Some("a\nB\n"), false, false),
            (100, Some("a\nB\n"), false, true),
            (900, Some("a\nB\n"), false, false), // only once
            (1000, None, false, false),
            (2900, None, false, false),
            (2950, Some("a\nB\n"), false, false), // briefly missing is no change at all
            (3000, Some("a\n"), false, false),
            (4999, Some("a\n"), false, false),
            (5000, Some("a\n"), false, true),
            (6000, Some("a\nc\n"), true, false),
            (65_000, Some("a\nc\n"), true, false), // a slow writer
            (65_100, Some("a\nc\nd\n"), false, false),
            (65_200, Some("a\nc\nd\n"), false, true),
            (70_000, Some("e\n"), true, false),
            (130_000, Some("e\n"), true, true), // one that never closes
        ] {
            let now = start + Duration::from_millis(clock_ms);
            assert_eq!(
                settling.observe(scan(content), writer_open, now).is_some(),
                settles,
                "at {clock_ms} ms"
            );
        }
    }
}
