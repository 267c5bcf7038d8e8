//! What a server does when its files have changed.

use std::collections::HashSet;
use std::path::PathBuf;

use quotaline_policy::{Problem, Problems, Severity};
use tracing::{error, info, warn};

use super::RuleUpdates;
use crate::config::{Chosen, Configuration, Setup};
use crate::rule_files::Scan;
use crate::wording::describe_rules;

/// More than this are mostly one mistake repeated.
const MOST_LOGGED: usize = 20;

pub struct Reloader {
    setup: Setup,
    /// The settings in force, which only a restart changes.
    running: Chosen,
    /// The files that held something when the running rules were loaded.
    filled: HashSet<PathBuf>,
    updates: RuleUpdates,
}

impl Reloader {
    pub fn new(setup: Setup, running: Chosen, loaded: &Scan, updates: RuleUpdates) -> Self {
        Self { setup, running, filled: filled_files(loaded), updates }
    }

    pub fn reload(&mut self, scan: &Scan) {
        match self.refuse_emptied_files(scan).and_then(|()| self.setup.load(scan)) {
            Ok(Configuration { rules, chosen, warnings, .. }) => {
                let description = describe_rules(&rules);
                self.filled = filled_files(scan);
                self.updates.apply(rules);
                log_problems(&warnings);
                self.log_settings_that_wait(&chosen);
                info!("Rules reloaded: {description}");
            }
            Err(problems) => {
                self.updates.refuse();
                log_problems(&problems.0);
                error!("Reload failed, so the running rules stay in force");
            }
        }
    }

    /// A full disk, or `generate > rules.toml` where `generate` fails, leaves an empty file for good.
    fn refuse_emptied_files(&self, scan: &Scan) -> Result<(), Problems> {
        let filled = filled_files(scan);
        let emptied =
            scan.files.iter().filter(|file| self.filled.contains(&file.path) && !filled.contains(&file.path));
        let problems: Vec<_> = emptied
            .map(|file| Problem::error(format!("{} has become empty", file.path.display())))
            .map(|problem| problem.hint("to remove all of a file's rules, leave a comment in it"))
            .collect();
        if problems.is_empty() { Ok(()) } else { Err(Problems(problems)) }
    }

    fn log_settings_that_wait(&self, chosen: &Chosen) {
        let mut keys = self.running.keys_that_differ(chosen);
        keys.remove("rules");
        if !keys.is_empty() {
            warn!("These settings have changed, and need a restart: {}", Vec::from_iter(keys).join(", "));
        }
    }
}

fn filled_files(scan: &Scan) -> HashSet<PathBuf> {
    let filled = scan.files.iter().filter(|file| !file.content.trim_ascii().is_empty());
    filled.map(|file| file.path.clone()).collect()
}

pub(super) fn log_problems(problems: &[Problem]) {
    for problem in problems.iter().take(MOST_LOGGED) {
        match problem.severity {
            Severity::Error => error!("{problem}"),
            Severity::Warning => warn!("{problem}"),
        }
    }
    if problems.len() > MOST_LOGGED {
        warn!(
            "{} more problems are not shown; `quotaline validate` lists them",
            problems.len() - MOST_LOGGED
        );
    }
}
