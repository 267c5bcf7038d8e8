//! `quotaline explain`.

use std::process::ExitCode;

use anyhow::{Context, ensure};
use quotaline_core::Amount;
use quotaline_policy::{Attribute, Call, Descriptor, Domain, DomainKind, Explanation, NamedCost, Protocol};

use super::arguments::{self, Costs, Files, NAMED_COST_REFUSED};
use super::output;

const NOTES: &str = "\
Reads the same files and variables as `serve`, and needs no server. Exits with 0, or with 2 on an error.

Example:
  quotaline explain --config config.example.toml api user=ann plan=pro";

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Explain {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    call: arguments::Call,
    #[command(flatten)]
    costs: Costs,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Explain {
    pub fn run(&self) -> anyhow::Result<ExitCode> {
        self.costs.check()?;
        let (setup, name) = (self.files.setup(), &self.call.domain);
        let rules = setup.load(&setup.single_scan())?.rules;
        let domain = rules.domain(name.as_bytes()).with_context(|| match &rules.domain_names()[..] {
            [] => "there are no rules; give --config FILE or --rules PATH".into(),
            known => format!("there is no domain {name:?}; the known ones are {}", known.join(", ")),
        })?;
        let explanation = self.explain(domain)?;
        if self.json { output::print_json(&explanation) } else { output::print(&explanation.to_string()) }?;
        Ok(ExitCode::SUCCESS)
    }

    /// Makes the call in the form that `check` would.
    fn explain(&self, domain: &Domain) -> anyhow::Result<Explanation> {
        let attributes: Vec<_> =
            self.call.pairs.iter().map(|(key, value)| Attribute::new(key, value)).collect();
        let cost = self.costs.plain().map_or(Amount::ONE, Amount::new);
        let named = |(name, amount)| NamedCost { name: str::as_bytes(name), amount: Amount::new(amount) };
        let costs: Vec<_> = self.costs.named().map(named).collect();
        if matches!(domain.kind(), DomainKind::Native(_)) && !self.call.repeats_a_key() {
            return Ok(domain.explain(&Call::Attributes { attributes: &attributes, cost, costs: &costs })?);
        }
        ensure!(costs.is_empty(), NAMED_COST_REFUSED);
        let descriptors = &[Descriptor { entries: attributes.into(), ..Descriptor::default() }];
        Ok(domain.explain(&Call::Descriptors { descriptors, cost, protocol: Protocol::Quotaline })?)
    }
}
