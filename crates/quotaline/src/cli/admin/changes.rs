//! The admin commands that change something.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};
use jiff::Timestamp;
use quotaline_proto::v1::{
    CounterSelector, DeletePolicyRequest, Descriptor, LimitStatus, PutPolicyRequest, PutPolicyResponse,
    ResetCounterRequest, SetUsageRequest,
};
use tonic::Status;

use super::{Session, plain, rate, table, time};
use crate::admin::{SOURCE_NAME, timestamp};
use crate::cli::arguments::Call;
use crate::cli::ask::in_either_form;
use crate::cli::output;
use crate::config::parse_duration;

#[derive(clap::Args)]
struct Why {
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The person for whom the token acts, for the audit trail
    #[arg(long, value_name = "NAME")]
    on_behalf_of: Option<String>,
}

impl Why {
    fn fields(&self) -> [String; 2] {
        [&self.reason, &self.on_behalf_of].map(|field| field.clone().unwrap_or_default())
    }
}

#[derive(clap::Args)]
pub struct Put {
    /// One policy in TOML, or - for standard input
    file: PathBuf,
    /// End the policy after this long, such as 90m or 3d
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration, conflicts_with = "until")]
    ttl: Option<Duration>,
    /// End the policy then, such as 2030-01-07T09:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
    /// Fail unless the policy is at this revision, or with 0 unless it is new
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
    /// Check the policy against the running rules, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    why: Why,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse()
        .map_err(|_| "give a date, a time and its offset, as in 2030-01-07T09:00+01:00 or 2030-01-07T08:00Z")
}

impl Put {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let name = self.file.display().to_string();
        let text = if name == "-" { io::read_to_string(io::stdin()) } else { fs::read_to_string(&self.file) };
        let [reason, on_behalf_of] = self.why.fields();
        let request = PutPolicyRequest {
            text: text.with_context(|| format!("cannot read {name}"))?,
            revision: self.revision,
            expire_time: self.until.map(timestamp),
            ttl: self.ttl.map(TryInto::try_into).transpose()?,
            validate_only: self.dry_run,
            reason,
            on_behalf_of,
        };
        // The server knows the text by another name.
        let in_file = |problems: &str| {
            let line = |line: &str| {
                line.strip_prefix(SOURCE_NAME).map_or(line.into(), |rest| format!("{name}{rest}"))
            };
            Vec::from_iter(problems.lines().map(line)).join("\n")
        };
        let reply = session.call(async |mut client| {
            client.put_policy(request).await.map_err(|status| match status.code() {
                tonic::Code::InvalidArgument => Status::invalid_argument(in_file(status.message())),
                _ => status,
            })
        })?;
        reply.get_ref().warnings.iter().for_each(|it| output::complain(&format!("warning: {}", in_file(it))));
        session.show(reply.get_ref(), |reply| self.describe(reply))
    }

    fn describe(&self, reply: &PutPolicyResponse) -> String {
        let policy = reply.policy.clone().unwrap_or_default();
        let name = plain(&format!("{} of {}", policy.name, policy.domain));
        let end = match (policy.expire_time, policy.reverts_to.is_empty()) {
            _ if self.dry_run => return format!("{name} is valid; nothing was changed"),
            (None, _) => String::new(),
            (end, true) => format!(", until {}", time(end)),
            (end, false) => format!(", until {}; then it reverts", time(end)),
        };
        format!("{name} is in force at revision {}{end}", policy.revision)
    }
}

#[derive(clap::Args)]
pub struct Delete {
    domain: String,
    name: String,
    /// Fail unless the policy is at this revision
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
    #[command(flatten)]
    why: Why,
}

impl Delete {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let (Self { domain, name, revision, .. }, [reason, on_behalf_of]) = (self, self.why.fields());
        let request = DeletePolicyRequest {
            domain: domain.clone(),
            name: name.clone(),
            revision: *revision,
            reason,
            on_behalf_of,
        };
        let reply = session.call(async |mut client| client.delete_policy(request).await)?;
        session.show(reply.get_ref(), |_| format!("{name} of {domain} is deleted"))
    }
}

#[derive(clap::Args)]
pub struct Reset {
    #[command(flatten)]
    call: Call,
    /// Only this policy's counters [default: those of every policy that counts by the given attributes]
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
    /// Only the limits with this period, such as 1h
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    period: Option<Duration>,
    #[command(flatten)]
    why: Why,
}

impl Reset {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let reply = session.call(async |mut client| {
            let send = async |attributes, descriptors| {
                let [reason, on_behalf_of] = self.why.fields();
                let counters = Some(self.counters(attributes, descriptors));
                client.reset_counter(ResetCounterRequest { counters, reason, on_behalf_of }).await
            };
            in_either_form(&self.call, send).await
        })?;
        session.show(&reply, |reply| usage_table(&reply.before, &reply.after))
    }

    fn counters(&self, attributes: HashMap<String, String>, descriptors: Vec<Descriptor>) -> CounterSelector {
        CounterSelector {
            domain: self.call.domain.clone(),
            attributes,
            descriptors,
            policy: self.policy.clone().unwrap_or_default(),
            period: self.period.and_then(|period| period.try_into().ok()),
        }
    }
}

#[derive(clap::Args)]
pub struct SetUsage {
    /// The new usage
    #[arg(long, value_name = "N")]
    used: u64,
    #[command(flatten)]
    counters: Reset,
}

impl SetUsage {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let reply = session.call(async |mut client| {
            let send = async |attributes, descriptors| {
                let [reason, on_behalf_of] = self.counters.why.fields();
                let counters = Some(self.counters.counters(attributes, descriptors));
                client
                    .set_usage(SetUsageRequest { counters, used: Some(self.used), reason, on_behalf_of })
                    .await
            };
            in_either_form(&self.counters.call, send).await
        })?;
        session.show(&reply, |reply| usage_table(&reply.before, &reply.after))
    }
}

fn usage_table(before: &[LimitStatus], after: &[LimitStatus]) -> String {
    let row = |(before, after): (&LimitStatus, &LimitStatus)| {
        let [was, used, left] = [before.used(), after.used(), after.remaining()].map(|it| it.to_string());
        [after.policy.clone(), rate(after.limit, after.period), was, used, left]
    };
    table(["POLICY", "LIMIT", "WAS", "USED", "LEFT"], before.iter().zip(after).map(row), "")
}
