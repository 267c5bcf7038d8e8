//! Runs Quotaline beside a server that decides nothing. `docs/performance.md` gives the method.

mod baseline;
mod load;
mod machine;
mod report;
mod round;
mod rules;
mod scenarios;
mod work;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Parser, ValueEnum, value_parser};

use crate::machine::Cores;
use crate::report::{Results, Table};
use crate::round::{Round, Server};
use crate::scenarios::{Against, SCENARIOS, Scenario};
use crate::work::{Door, Length, Work};

/// Runs Quotaline beside a server that decides nothing, one core each, and prints a table of ratios.
#[derive(Parser)]
#[command(name = "benches/run")]
pub struct Options {
    /// The scenarios to run; all of them if none is named.
    #[arg(value_name = "SCENARIO", value_parser = scenario_names())]
    scenarios: Vec<String>,
    /// The protocols and rule formats to run them through; all if not given.
    #[arg(long = "door", value_name = "DOOR", value_delimiter = ',')]
    doors: Vec<Door>,
    /// Rounds for each server; figures are their median.
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// The length of a round [default: 3, or the scenario's own].
    #[arg(long, value_parser = value_parser!(u64).range(1..=300))]
    seconds: Option<u64>,
    /// Offer this many calls a second, in place of the scenario's load.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// Send this grpc-timeout, in place of the scenario's.
    #[arg(long, value_name = "MS", value_parser = value_parser!(u64).range(1..=60_000))]
    timeout_ms: Option<u64>,
    /// The binary to measure [default: the one built with this program].
    #[arg(long, value_name = "PATH")]
    quotaline: Option<PathBuf>,
    /// A command that starts another server of Envoy's protocol, for a further column.
    ///
    /// The shell expands it, with BENCH_PORT (to listen on, on loopback), BENCH_VALKEY (host:port; empty in a
    /// scenario without a store) and BENCH_RULES (a folder with the rules in envoyproxy/ratelimit's format).
    #[arg(long, value_name = "COMMAND")]
    other: Option<String>,
    /// Be the baseline server, on this loopback port.
    #[arg(long, hide = true, exclusive = true)]
    serve_baseline: Option<u16>,
}

fn scenario_names() -> PossibleValuesParser {
    SCENARIOS.iter().map(|scenario| PossibleValue::new(scenario.name).help(scenario.about)).into()
}

impl Options {
    pub fn run(&self) -> anyhow::Result<()> {
        if let Some(port) = self.serve_baseline {
            return baseline::serve(port);
        }
        let quotaline = Server::Quotaline(self.binary()?);
        let cores = Cores::claim()?;
        let table = Table::begin(self.other.is_some());
        for scenario in SCENARIOS.iter().filter(|s| is_chosen(&self.scenarios, &s.name.to_owned())) {
            let doors = Door::value_variants().iter().filter(|door| is_chosen(&self.doors, door));
            for &door in doors.filter(|&&door| scenario.work.fits(door)) {
                let results = self.compare(scenario, door, &quotaline, &cores);
                table.add(scenario, door, &results.with_context(|| format!("{}, {door}", scenario.name))?);
            }
        }
        Ok(())
    }

    /// The servers take turns, so that a change in the machine's speed falls on all of them.
    fn compare(
        &self,
        scenario: &Scenario,
        door: Door,
        ours: &Server,
        cores: &Cores,
    ) -> anyhow::Result<Results> {
        let measure = |server, work| Round::start(server, self.adjust(work), door, cores)?.measure();
        let work = scenario.work;
        let has_column = door == Door::EnvoyYaml && work.disturbance.is_none();
        let other = self.other.clone().filter(|_| has_column).map(Server::Other);
        let mut results = Results::default();
        for _ in 0..self.rounds.get() {
            match scenario.against {
                Against::Baseline => results.reference.push(measure(&Server::Baseline, work.for_baseline())?),
                Against::Quotaline(smaller) => results.reference.push(measure(ours, smaller)?),
                Against::Grpc => results
                    .reference
                    .push(Round::start(ours, self.adjust(work), Door::Check, cores)?.measure()?),
                Against::Nothing => {}
            }
            results.quotaline.push(measure(ours, work)?);
            if let Some(other) = &other {
                results.other.push(measure(other, work)?);
            }
        }
        Ok(results)
    }

    fn adjust(&self, work: Work) -> Work {
        Work {
            length: self.seconds.map_or(work.length, |seconds| match work.length {
                Length::Time(_) => Length::Time(Duration::from_secs(seconds)),
                calls @ Length::Calls(_) => calls,
            }),
            rate: self.rate.or(work.rate),
            timeout: self.timeout_ms.map_or(work.timeout, Duration::from_millis),
            ..work
        }
    }

    fn binary(&self) -> anyhow::Result<PathBuf> {
        let path = match &self.quotaline {
            Some(path) => path.clone(),
            None => std::env::current_exe()?.with_file_name("../quotaline"),
        };
        path.canonicalize().with_context(|| format!("no quotaline binary at {}", path.display()))
    }
}

fn is_chosen<T: PartialEq>(choices: &[T], candidate: &T) -> bool {
    choices.is_empty() || choices.contains(candidate)
}
