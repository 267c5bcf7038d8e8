//! The admin commands that only read.

use std::time::Duration;

use anyhow::Result;
use quotaline_proto::v1::get_usage_response::Row;
use quotaline_proto::v1::{
    AuditEntry, GetUsageRequest, GetUsageResponse, LimitStatus, ListAuditRequest, ListAuditResponse,
    ListPoliciesRequest, ListPoliciesResponse, ListTopKeysRequest, ListTopKeysResponse,
    ListViolationsRequest, ListViolationsResponse, RunTimePolicy, TopKey, Violation,
};
use tonic::Status;

use super::{Session, plain, rate, table, time};
use crate::cli::arguments::parse_pair;
use crate::cli::output;

/// Reads pages until there are `most` rows. `page` gets the rows wanted and a token, and gives the next.
async fn pages<T>(
    most: u32,
    mut page: impl AsyncFnMut(u32, String) -> Result<(Vec<T>, String), Status>,
) -> Result<(Vec<T>, String), Status> {
    let (mut rows, mut token) = (Vec::new(), String::new());
    loop {
        let (more, next) = page(most - rows.len() as u32, token).await?;
        rows.extend(more);
        token = next;
        if token.is_empty() || rows.len() >= most as usize {
            return Ok((rows, token));
        }
    }
}

fn filter(argument: &Option<String>) -> String {
    argument.clone().unwrap_or_default()
}

fn span(field: Option<prost_types::Duration>) -> String {
    output::duration(field.and_then(|it| Duration::try_from(it).ok()).unwrap_or_default())
}

fn who(actor: &str, on_behalf_of: &str) -> String {
    if on_behalf_of.is_empty() { actor.into() } else { format!("{actor} for {on_behalf_of}") }
}

fn indented(mark: &str, text: &str) -> String {
    text.trim().lines().map(|line| format!("  {mark}{}\n", plain(line))).collect()
}

#[derive(clap::Args)]
pub struct List {
    domain: Option<String>,
    /// Only the policies whose names start so
    prefix: Option<String>,
    /// Print each policy's TOML
    #[arg(long)]
    text: bool,
}

impl List {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let (policies, next_page_token) = session.call(async |mut client| {
            let page = async |page_size, page_token| {
                let (domain, name_prefix) = (filter(&self.domain), filter(&self.prefix));
                let request = ListPoliciesRequest { domain, name_prefix, page_size, page_token };
                let reply = client.list_policies(request).await?.into_inner();
                Ok((reply.policies, reply.next_page_token))
            };
            pages(u32::MAX, page).await
        })?;
        session.show(&ListPoliciesResponse { policies, next_page_token }, |reply| match self.text {
            true => reply.policies.iter().map(policy_text).collect(),
            false => table(
                ["DOMAIN", "NAME", "REVISION", "CHANGED", "BY", "EXPIRES", ""],
                reply.policies.iter().map(policy_row),
                "There are no run-time policies.",
            ),
        })
    }
}

fn policy_row(policy: &RunTimePolicy) -> [String; 7] {
    [
        policy.domain.clone(),
        policy.name.clone(),
        policy.revision.to_string(),
        time(policy.update_time),
        who(&policy.updated_by, &policy.on_behalf_of),
        time(policy.expire_time),
        if policy.problem.is_empty() { String::new() } else { format!("not in force: {}", policy.problem) },
    ]
}

fn policy_text(policy: &RunTimePolicy) -> String {
    let lines = policy.text.trim().lines().map(|line| plain(&line.replace('\t', "    ")) + "\n");
    format!("# revision {}\n{}\n", policy.revision, String::from_iter(lines))
}

#[derive(clap::Args)]
pub struct Usage {
    domain: String,
    /// [default: those that the replica has seen lately]
    tenant: Option<String>,
    /// [default: those that the replica has seen lately]
    endpoint: Option<String>,
    /// A further attribute that policies match on, such as plan=pro; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_pair)]
    with: Vec<(String, String)>,
    /// The most endpoints to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
    count: u32,
}

impl Usage {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let request = GetUsageRequest {
            domain: self.domain.clone(),
            tenant: filter(&self.tenant),
            endpoint: filter(&self.endpoint),
            attributes: self.with.iter().cloned().collect(),
            count: self.count,
        };
        session.show(session.call(async |mut client| client.get_usage(request).await)?.get_ref(), usage_text)
    }
}

fn usage_text(reply: &GetUsageResponse) -> String {
    let line = |row: &Row, limit: Option<&LimitStatus>| {
        let [policy, limit, used, left, reset] = limit.map_or(["-"; 5].map(String::from), |it| {
            let [used, left] = [it.used(), it.remaining()].map(|number| number.to_string());
            [it.policy.clone(), rate(it.limit, it.period), used, left, span(it.reset_after)]
        });
        let [allowed, denied] = [row.allowed, row.denied].map(|number| number.to_string());
        [row.tenant.clone(), row.endpoint.clone(), allowed, denied, policy, limit, used, left, reset]
    };
    let lines = reply
        .rows
        .iter()
        .flat_map(|row| (0..row.limits.len().max(1)).map(move |index| line(row, row.limits.get(index))));
    let heading = ["TENANT", "ENDPOINT", "ALLOWED", "DENIED", "POLICY", "LIMIT", "USED", "LEFT", "RESETS IN"];
    let degraded = if reply.degraded { "Degraded: the limits were read without the store." } else { "" };
    let (table, window) = (table(heading, lines, "No calls."), span(reply.window));
    format!("{table}Calls are this replica's, in the last {window}.\n{degraded}")
}

#[derive(clap::Args)]
pub struct Top {
    domain: Option<String>,
    /// The length of each list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=1000))]
    count: u32,
}

impl Top {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let request = ListTopKeysRequest { domain: filter(&self.domain), count: self.count };
        session
            .show(session.call(async |mut client| client.list_top_keys(request).await)?.get_ref(), top_text)
    }
}

fn top_text(reply: &ListTopKeysResponse) -> String {
    let row = |top: &TopKey| {
        let key = Vec::from_iter(top.key.iter().map(|entry| format!("{}={}", entry.key, entry.value)));
        [top.calls.to_string(), top.denied.to_string(), top.domain.clone(), top.policy.clone(), key.join(" ")]
    };
    let [busiest, most_denied] = [&reply.busiest, &reply.most_denied]
        .map(|keys| table(["CALLS", "DENIED", "DOMAIN", "POLICY", "KEY"], keys.iter().map(row), "None."));
    let (window, sampled) =
        (span(reply.window), if reply.sampled { ", estimated from a sample" } else { "" });
    format!(
        "Busiest\n{busiest}\nMost denied\n{most_denied}\nThis replica's calls in the last {window}{sampled}."
    )
}

#[derive(clap::Args)]
pub struct Audit {
    domain: Option<String>,
    /// A policy's name, or the attributes of a reset
    target: Option<String>,
    /// The most entries to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
}

impl Audit {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let (entries, next_page_token) = session.call(async |mut client| {
            let page = async |page_size, page_token| {
                let (domain, target) = (filter(&self.domain), filter(&self.target));
                let request = ListAuditRequest { domain, target, page_size, page_token };
                let reply = client.list_audit(request).await?.into_inner();
                Ok((reply.entries, reply.next_page_token))
            };
            pages(self.count, page).await
        })?;
        session.show(&ListAuditResponse { entries, next_page_token }, |reply| {
            match reply.entries.is_empty() {
                true => "Nothing has been changed.".into(),
                false => reply.entries.iter().map(audit_text).collect(),
            }
        })
    }
}

fn audit_text(entry: &AuditEntry) -> String {
    let AuditEntry { id, action, domain, target, outcome, .. } = entry;
    let (when, who) = (time(entry.time), who(&entry.actor, &entry.on_behalf_of));
    let until = entry.expire_time.map(|end| format!(" until {}", time(Some(end)))).unwrap_or_default();
    let heading = plain(&format!("#{id} {when} {who}: {action} {domain} {target}{until} ({outcome})"));
    let [reason, before, after] = [("why: ", &entry.reason), ("- ", &entry.before), ("+ ", &entry.after)]
        .map(|(mark, text)| indented(mark, text));
    format!("{heading}\n{reason}{before}{after}\n")
}

#[derive(clap::Args)]
pub struct Violations {
    domain: Option<String>,
    tenant: Option<String>,
    /// The most rows to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
}

impl Violations {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let (violations, next_page_token) = session.call(async |mut client| {
            let page = async |page_size, page_token| {
                let (domain, tenant) = (filter(&self.domain), filter(&self.tenant));
                let request = ListViolationsRequest { domain, tenant, page_size, page_token };
                let reply = client.list_violations(request).await?.into_inner();
                Ok((reply.violations, reply.next_page_token))
            };
            pages(self.count, page).await
        })?;
        session.show(&ListViolationsResponse { violations, next_page_token }, |reply| {
            table(
                ["TIME", "DOMAIN", "TENANT", "ENDPOINT", "DENIED", "POLICY", "LIMIT", "ALERTED"],
                reply.violations.iter().map(violation_row),
                "No violations. They are kept for the domains that set `tenant_attribute`.",
            )
        })
    }
}

fn violation_row(violation: &Violation) -> [String; 8] {
    [
        time(violation.last_time),
        violation.domain.clone(),
        violation.tenant.clone(),
        violation.endpoint.clone(),
        violation.count.to_string(),
        violation.policy.clone(),
        rate(violation.limit, violation.period),
        time(violation.alert_time),
    ]
}
