//! `quotaline validate`.

use std::process::ExitCode;

use anyhow::ensure;
use quotaline_policy::Rules;
use serde_json::{Map, Value, json};

use super::arguments::Files;
use super::{FAILED, output, report};
use crate::config::Configuration;
use crate::wording::{count, describe_rules};

#[derive(clap::Args)]
#[command(after_help = "Reads the same files and variables as `serve`. Exits with 0 if valid, 2 if not.")]
pub struct Validate {
    #[command(flatten)]
    files: Files,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Validate {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        let setup = self.files.setup();
        let scan = setup.single_scan();
        ensure!(
            !scan.files.is_empty() || !scan.unreadable.is_empty(),
            "there is no file to validate; give --config FILE, or --rules with a file or a folder of them"
        );
        match setup.load(&scan) {
            Ok(Configuration { rules, warnings, .. }) if self.json => {
                output::print_json(
                    &json!({"valid": true, "domains": domains(&rules), "problems": warnings}),
                )?;
            }
            Ok(Configuration { rules, warnings, .. }) => {
                report::show(&warnings);
                let warnings = count(warnings.len(), "warning", "warnings");
                output::print(&format!("Valid: {}, {warnings}.", describe_rules(&rules)))?;
            }
            Err(problems) if self.json => {
                output::print_json(&json!({"valid": false, "domains": {}, "problems": problems}))?;
                return Ok(ExitCode::from(FAILED));
            }
            Err(problems) => return Err(problems.into()),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// The names of each domain's policies.
fn domains(rules: &Rules) -> Map<String, Value> {
    rules.domains().map(|domain| (domain.name().into(), domain.policy_names().into())).collect()
}
