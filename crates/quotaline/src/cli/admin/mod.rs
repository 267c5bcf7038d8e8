//! `quotaline admin`: the calls of the admin port, as commands.

mod changes;
mod reports;

use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, Result};
use prost::Name;
use quotaline_proto::v1::admin_service_client::AdminServiceClient;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Request, Status};

use super::client::{Link, Target};
use super::output;
use crate::config::{Address, AdminAddress};
use crate::transport::json;

const TOKEN_VARIABLE: &str = "QUOTALINE_TOKEN";

const NOTES: &str = "\
Exits with 0, or with 2 on an error.

Examples:
  quotaline admin put acme.toml --for 3d --reason 'ticket 4711'
  quotaline admin reset api user=ann
  quotaline admin top";

type Client = AdminServiceClient<InterceptedService<Channel, Bearer>>;

#[derive(clap::Args)]
#[command(after_help = NOTES, mut_args(|argument| argument.global(true)))]
pub struct Admin {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    session: Session,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add or replace a run-time policy
    Put(changes::Put),
    /// Remove a run-time policy
    Delete(changes::Delete),
    /// List the run-time policies
    List(reports::List),
    /// Set the usage of a caller's counters to zero
    Reset(changes::Reset),
    /// Set the usage of a caller's counters
    SetUsage(changes::SetUsage),
    /// Show how the limits stand for tenants and their endpoints
    Usage(reports::Usage),
    /// Show the busiest and the most-denied keys of one replica
    Top(reports::Top),
    /// Show who changed what, newest first
    Audit(reports::Audit),
    /// Show which tenants were denied, newest first
    Violations(reports::Violations),
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection and output")]
struct Session {
    /// The server's admin address: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", default_value_t = AdminAddress::usual())]
    admin: Address,
    /// A file that holds the token, in place of the variable QUOTALINE_TOKEN
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Print JSON, as the JSON twin of the call would
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    link: Link,
}

impl Admin {
    pub fn run(&self) -> Result<ExitCode> {
        let session = &self.session;
        match &self.command {
            Command::Put(put) => put.run(session),
            Command::Delete(delete) => delete.run(session),
            Command::List(list) => list.run(session),
            Command::Reset(reset) => reset.run(session),
            Command::SetUsage(set_usage) => set_usage.run(session),
            Command::Usage(usage) => usage.run(session),
            Command::Top(top) => top.run(session),
            Command::Audit(audit) => audit.run(session),
            Command::Violations(violations) => violations.run(session),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Session {
    fn call<T>(&self, call: impl AsyncFnOnce(Client) -> Result<T, Status>) -> Result<T> {
        let (bearer, target) =
            (self.bearer()?, Target { flag: "--admin", port: "admin", address: &self.admin });
        self.link.call(target, async |channel| {
            call(AdminServiceClient::with_interceptor(channel, bearer)).await.map_err(|status| {
                let hint =
                    format!("{}\n  hint: set {TOKEN_VARIABLE}, or give --token-file", status.message());
                if status.code() == Code::Unauthenticated { Status::unauthenticated(hint) } else { status }
            })
        })
    }

    /// There is no flag for the token itself, as other users of a machine can read a process's flags.
    fn bearer(&self) -> Result<Bearer> {
        let token = match &self.token_file {
            Some(path) => fs::read_to_string(path).context("cannot read the file of --token-file")?,
            None => env::var(TOKEN_VARIABLE).unwrap_or_default(),
        };
        let token = token.trim_start_matches('\u{feff}').trim();
        let value = (!token.is_empty()).then(|| format!("Bearer {token}").parse()).transpose();
        Ok(Bearer(value.context("the token must be one line of ASCII")?))
    }

    fn show<M: Name>(&self, reply: &M, text: impl FnOnce(&M) -> String) -> Result<()> {
        match self.json {
            true => output::print_json(&serde_json::from_slice::<serde_json::Value>(&json::encode(reply))?),
            false => output::print(&text(reply)),
        }
    }
}

#[derive(Clone)]
struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(value) = &self.0 {
            request.metadata_mut().insert("authorization", value.clone());
        }
        Ok(request)
    }
}

/// Someone else's text, which must not steer the terminal.
fn plain(text: &str) -> String {
    let shown = |it: char| if it.is_control() { it.escape_default().to_string() } else { it.into() };
    text.chars().map(shown).collect()
}

/// In UTC, to the second.
fn time(field: Option<prost_types::Timestamp>) -> String {
    field.map_or("-".into(), |time| prost_types::Timestamp { nanos: 0, ..time }.to_string())
}

/// Such as `100/1m`.
fn rate(limit: f64, period: Option<prost_types::Duration>) -> String {
    let period =
        period.and_then(|period| std::time::Duration::try_from(period).ok()).filter(|it| !it.is_zero());
    period.map_or("-".into(), |period| format!("{limit}/{}", output::duration(period)))
}

fn table<const COLUMNS: usize>(
    heading: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
    if_empty: &str,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| plain(&cell)));
    let rows: Vec<_> = [heading.map(String::from)].into_iter().chain(rows).collect();
    if rows.len() == 1 { format!("{if_empty}\n") } else { output::table(&rows) }
}
