//! `quotaline convert`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{bail, ensure};
use quotaline_policy::{Problems, ServerSetting};

use super::{output, report};
use crate::config::decode;
use crate::rule_files::Scan;

#[derive(clap::Args)]
#[command(
    after_help = "The output loads with --rules or --config, and has the same counters as the original."
)]
pub struct Convert {
    /// A router's YAML or a poller's JSON
    path: PathBuf,
}

impl Convert {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        let mut scan = Scan::single();
        scan.add_file(&self.path);
        if let Some(unreadable) = scan.unreadable.first() {
            bail!("cannot read {}: {}", self.path.display(), unreadable.cause);
        }
        let sources: Result<Vec<_>, _> = scan.files.iter().map(decode).collect();
        let mut problems = Problems::default();
        let definitions =
            quotaline_policy::parse(None, &sources.map_err(|it| Problems::from(*it))?, &mut problems);
        quotaline_policy::compile(&definitions, &mut problems);
        problems.sort();
        if problems.has_errors() {
            return Err(problems.into());
        }
        ensure!(
            definitions.envoy.is_empty(),
            "rules in Envoy's format depend on the order of entries, which policies do not; give them to --rules as they are"
        );
        report::show(&problems.0);
        output::print(&(comment(&definitions.server) + &definitions.to_toml()))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A rules file cannot hold settings, so they are for the reader to move.
fn comment(settings: &[ServerSetting]) -> String {
    if settings.is_empty() {
        return String::new();
    }
    let line = |ServerSetting { key, value, .. }: &ServerSetting| {
        let shown = if value.contains(['@', '?']) { "(holds a password, so not shown)" } else { value };
        format!("# {key} = {shown:?}\n")
    };
    let lines: String = settings.iter().map(line).collect();
    format!(
        "# These settings belong at the top of the main file. Without them, each replica counts alone.\n{lines}\n"
    )
}
