//! The table, in Markdown, printed a row at a time.

use crate::round::Measures;
use crate::scenarios::{Figure, Scenario};
use crate::work::Door;

const ABSENT: &str = "-";

/// Titles and widths. The last is for another server.
const COLUMNS: [(&str, usize); 13] = [
    ("Scenario", 12),
    ("Door", 10),
    ("Quotaline", 10),
    ("Reference", 10),
    ("Ratio", 6),
    ("Target", 11),
    ("CPU µs", 6),
    ("Ref. µs", 7),
    ("Valkey/s", 8),
    ("Admitted / most", 17),
    ("Errors", 6),
    ("Degraded", 8),
    ("Other: figure, ratio, admitted / most, errors", 45),
];

/// The rounds of each server in one row, in the order in which they ran.
#[derive(Default)]
pub struct Results {
    pub quotaline: Vec<Measures>,
    pub reference: Vec<Measures>,
    pub other: Vec<Measures>,
}

pub struct Table {
    columns: &'static [(&'static str, usize)],
}

impl Table {
    pub fn begin(has_other: bool) -> Self {
        let table = Self { columns: &COLUMNS[..COLUMNS.len() - usize::from(!has_other)] };
        table.print(COLUMNS.map(|(title, _)| title.to_owned()));
        table.print(COLUMNS.map(|(_, width)| "-".repeat(width)));
        table
    }

    pub fn add(&self, scenario: &Scenario, door: Door, results: &Results) {
        let Results { quotaline, reference, other } = results;
        let figure = scenario.figure;
        let cpu = |rounds: &[Measures]| median(rounds.iter().map(|round| round.cpu_us_a_decision));
        let errors = |rounds: &[Measures]| rounds.iter().map(|round| round.errors).sum::<u64>().to_string();
        let others = [figure.show(other), figure.ratio(other, reference), admitted(other), errors(other)];
        self.print([
            scenario.name.to_owned(),
            door.to_string(),
            figure.show(quotaline),
            figure.show(reference),
            figure.ratio(quotaline, reference),
            scenario.target.to_owned(),
            show(cpu(quotaline), 2, ""),
            show(cpu(reference), 2, ""),
            show(median(quotaline.iter().filter_map(|round| round.store_commands_a_second)), 0, ""),
            admitted(quotaline),
            errors(quotaline),
            quotaline.iter().map(|round| round.degraded).sum::<u64>().to_string(),
            if other.is_empty() { ABSENT.to_owned() } else { others.join(", ") },
        ]);
    }

    fn print(&self, cells: [String; COLUMNS.len()]) {
        let padded = cells.iter().zip(self.columns).map(|(cell, &(_, width))| format!("{cell:width$}"));
        println!("| {} |", padded.collect::<Vec<_>>().join(" | "));
    }
}

impl Figure {
    fn of(self, round: &Measures) -> f64 {
        match self {
            Self::Rate => round.decisions_a_second,
            Self::P99 => round.p99_ms,
            Self::LongestWait => round.longest_wait_ms,
            Self::ProcessBytes => round.process_bytes_a_decision,
            Self::StoreBytes => round.store_bytes_a_decision,
            Self::Resident => round.resident_bytes as f64 / 1e6,
        }
    }

    fn show(self, rounds: &[Measures]) -> String {
        let (decimals, unit) = match self {
            Self::Rate => (0, "/s"),
            Self::P99 | Self::LongestWait => (2, " ms"),
            Self::ProcessBytes | Self::StoreBytes => (0, " B"),
            Self::Resident => (0, " MB"),
        };
        show(median(rounds.iter().map(|round| self.of(round))), decimals, unit)
    }

    /// Each round is compared with its neighbour in time.
    fn ratio(self, rounds: &[Measures], reference: &[Measures]) -> String {
        show(median(rounds.iter().zip(reference).map(|(one, other)| self.of(one) / self.of(other))), 2, "x")
    }
}

/// Of a round that went over if any did, since a median would hide it. Otherwise of the round furthest under.
fn admitted(rounds: &[Measures]) -> String {
    let worst = rounds.iter().max_by_key(|round| {
        (round.allowed.saturating_sub(round.most_allowed), round.most_allowed.saturating_sub(round.allowed))
    });
    worst.map_or(ABSENT.to_owned(), |round| format!("{} / {}", round.allowed, round.most_allowed))
}

fn show(value: Option<f64>, decimals: usize, unit: &str) -> String {
    value.map_or(ABSENT.to_owned(), |value| format!("{value:.decimals$}{unit}"))
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some(values[last / 2].midpoint(values[last.div_ceil(2)]))
}
