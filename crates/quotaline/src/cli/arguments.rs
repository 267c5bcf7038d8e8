//! Arguments that several commands share, and those that are settings.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::bail;

use crate::config::{Given, Setup};

#[derive(clap::Args)]
pub struct Files {
    /// The main file: settings and policies, in TOML
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A file or folder of further rules; repeatable
    #[arg(short, long, value_name = "PATH")]
    rules: Vec<String>,
}

impl Files {
    pub fn setup(&self) -> Setup {
        let mut overrides = Given::variables();
        if !self.rules.is_empty() {
            overrides.push(Given::repeated_flag("--rules", "rules", &self.rules));
        }
        Setup { main_file: self.config.clone(), overrides, ..Setup::default() }
    }
}

const SERVE_NOTES: &str = "\
Every setting can also be a variable: QUOTALINE_VALKEY__URL is `url` under [valkey].
Flags beat variables, which beat the file.

Rules reload when their files change, and on SIGHUP. SIGTERM or Ctrl-C stops the server gracefully.";

/// These stay text here, so that a mistake in one is reported together with all others.
#[derive(clap::Args)]
#[command(after_help = SERVE_NOTES)]
pub struct Serve {
    #[command(flatten)]
    files: Files,
    /// Where to serve gRPC: HOST:PORT, :PORT for every interface, or unix:PATH [default: 127.0.0.1:8081]
    #[arg(long, value_name = "ADDR")]
    grpc: Option<String>,
    /// Where to serve HTTP: the JSON API, forward-auth, health and metrics [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// Where to serve the admin calls and the console, or `off` [default: 127.0.0.1:6070]
    #[arg(long, value_name = "ADDR")]
    admin: Option<String>,
    /// Keep run-time policies, audit and violations here: postgres://... or sqlite:PATH [default: in the state directory]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Share limits with other replicas through this Valkey or Redis, such as redis://127.0.0.1:6379
    #[arg(long, value_name = "URL")]
    valkey: Option<String>,
    /// Where to keep records, and long counters without Valkey, or `off` [default: the platform's usual place]
    #[arg(long, value_name = "DIR")]
    state_dir: Option<String>,
    /// How many threads serve calls [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<String>,
}

impl Serve {
    pub fn setup(&self) -> Setup {
        let mut setup = self.files.setup();
        for (flag, key, value) in [
            ("--grpc", "listen.grpc", &self.grpc),
            ("--http", "listen.http", &self.http),
            ("--admin", "listen.admin", &self.admin),
            ("--database", "database.url", &self.database),
            ("--valkey", "valkey.url", &self.valkey),
            ("--state-dir", "state_dir", &self.state_dir),
            ("--threads", "threads", &self.threads),
        ] {
            setup.overrides.extend(value.as_ref().map(|value| Given::flag(flag, key, value)));
        }
        setup
    }
}

#[derive(clap::Args)]
pub struct Call {
    /// The set of policies to apply
    pub domain: String,
    /// The call's attributes. In an Envoy-format domain, the entries of one descriptor, in order
    #[arg(value_name = "KEY=VALUE", value_parser = parse_pair)]
    pub pairs: Vec<(String, String)>,
}

impl Call {
    pub fn repeats_a_key(&self) -> bool {
        let mut seen = HashSet::new();
        !self.pairs.iter().all(|(key, _)| seen.insert(key))
    }
}

pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("write an attribute as KEY=VALUE, such as user=ann"),
    }
}

/// Such a call travels as a descriptor, which has no named costs.
pub const NAMED_COST_REFUSED: &str =
    "--cost NAME=N cannot be used in an Envoy-format domain, or with a repeated key";

#[derive(clap::Args)]
pub struct Costs {
    /// What the call costs [default: 1], or a named cost such as tokens=500; repeatable
    #[arg(long = "cost", value_name = "[NAME=]N", value_parser = parse_cost)]
    costs: Vec<(Option<String>, u64)>,
}

impl Costs {
    pub fn check(&self) -> anyhow::Result<()> {
        let mut seen = HashSet::new();
        match self.costs.iter().find(|(name, _)| !seen.insert(name)) {
            Some((Some(name), _)) => bail!("--cost gives `{name}` twice"),
            Some((None, _)) => bail!("--cost gives the call's cost twice"),
            None => Ok(()),
        }
    }

    pub fn plain(&self) -> Option<u64> {
        self.costs.iter().find(|(name, _)| name.is_none()).map(|(_, amount)| *amount)
    }

    pub fn named(&self) -> impl Iterator<Item = (&str, u64)> {
        self.costs.iter().filter_map(|(name, amount)| Some((name.as_deref()?, *amount)))
    }
}

fn parse_cost(text: &str) -> Result<(Option<String>, u64), &'static str> {
    let (name, amount) = text.rsplit_once('=').map_or((None, text), |(name, amount)| (Some(name), amount));
    let amount = amount.replace('_', "").parse().map_err(|_| "a cost is a whole number, 0 or more")?;
    Ok((name.map(str::to_owned), amount))
}
