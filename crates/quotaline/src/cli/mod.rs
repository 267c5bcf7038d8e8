//! The command line.

mod admin;
mod arguments;
mod ask;
mod client;
mod convert;
mod explain;
mod output;
mod report;
mod validate;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use quotaline_policy::Problems;

/// The status of a command that could not do its job, or found the configuration invalid.
const FAILED: u8 = 2;

const EXAMPLES: &str = "\
Get started:
  quotaline serve --config config.example.toml
  quotaline check api user=ann";

/// A fast rate-limit decision service for gRPC clients and Envoy
#[derive(Parser)]
#[command(name = "quotaline", version, after_help = EXAMPLES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Serve(arguments::Serve),
    /// Report all that is wrong in the settings and rules
    Validate(validate::Validate),
    /// Show which policies and counters of the files a call would get, and why the others do not apply
    ///
    /// It reads only the files. `status` and the console ask a server, and so see run-time policies too.
    Explain(explain::Explain),
    /// Print a router's YAML or a poller's JSON as policies
    Convert(convert::Convert),
    /// Ask a running server whether a call may go ahead, and charge it
    Check(ask::Check),
    /// Ask a running server what is left of a call's limits, and charge nothing
    Status(ask::Status),
    /// Change limits and counters on a running server, and see who is limited and who changed what
    Admin(admin::Admin),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of the configuration, for editors
    Schema,
}

pub fn run() -> ExitCode {
    // The Valkey client has no choice of its own. This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    if crate::dropin::is_asked_for() {
        return finish(crate::dropin::run().map(|()| ExitCode::SUCCESS));
    }
    finish(match parse().command {
        Command::Serve(serve) => crate::serve::run(serve.setup()).map(|()| ExitCode::SUCCESS),
        Command::Validate(validate) => validate.run(),
        Command::Explain(explain) => explain.run(),
        Command::Convert(convert) => convert.run(),
        Command::Check(check) => check.run(),
        Command::Status(status) => status.run(),
        Command::Admin(admin) => admin.run(),
        Command::Completions { shell } => print(&completions(shell)),
        Command::Schema => print(include_str!("../../config.schema.json")),
    })
}

fn print(text: &str) -> anyhow::Result<ExitCode> {
    output::print(text).map(|()| ExitCode::SUCCESS)
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut CommandLine::command(), "quotaline", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Exits after help or a usage error. clap repeats a stray argument, which may be a URL with a password.
fn parse() -> CommandLine {
    CommandLine::try_parse().unwrap_or_else(|mut error| {
        use clap::error::{ContextKind, ContextValue};
        for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand] {
            if matches!(error.get(kind), Some(ContextValue::String(text)) if text.contains("://")) {
                error.insert(kind, ContextValue::String("(a URL, not shown)".into()));
                error.remove(ContextKind::Suggested);
            }
        }
        error.exit()
    })
}

/// Shows why a command failed, if it did.
pub(crate) fn finish(outcome: anyhow::Result<ExitCode>) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        match error.downcast_ref::<Problems>() {
            Some(problems) => report::show_errors(problems),
            None if tracing::dispatcher::has_been_set() => tracing::error!("{error:#}"),
            None => output::complain(&format!("error: {error:#}")),
        }
        ExitCode::from(FAILED)
    })
}
