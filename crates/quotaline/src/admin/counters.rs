//! ResetCounter and SetUsage. The store is outside the database's transaction, so the audit trail gets
//! the intent first and the outcome afterwards.

use jiff::Timestamp;
use quotaline_core::{Amount, Basis, Charge, Effect, Span, Verdict};
use quotaline_engine::CallOptions;
use quotaline_policy::Plan;
use quotaline_proto::v1::{
    CounterSelector, LimitStatus, ResetCounterRequest, ResetCounterResponse, SetUsageRequest,
    SetUsageResponse,
};
use quotaline_records::{Action, Author, DONE};
use tonic::Status;
use tracing::{error, info};

use super::Admin;
use super::access::Caller;
use super::convert::{excerpt, limit_status};
use super::database::unavailable;
use super::selection::select;
use crate::doors::check::unknown_domain;
use crate::limiter::Applied;
use crate::traffic::shown;

pub async fn reset(
    admin: &Admin,
    caller: Caller,
    ResetCounterRequest { counters, reason, on_behalf_of }: ResetCounterRequest,
) -> Result<ResetCounterResponse, Status> {
    let author = caller.author(on_behalf_of, reason)?;
    let [before, after] = set(admin, Action::Reset, counters, Amount::ZERO, &author).await?;
    Ok(ResetCounterResponse { before, after })
}

pub async fn set_usage(
    admin: &Admin,
    caller: Caller,
    SetUsageRequest { counters, used, reason, on_behalf_of }: SetUsageRequest,
) -> Result<SetUsageResponse, Status> {
    let author = caller.author(on_behalf_of, reason)?;
    let most = Amount::MAX.get();
    let invalid = || Status::invalid_argument(format!("used: it must be set, to a number from 0 to {most}"));
    let used = Amount::new(used.filter(|used| *used <= most).ok_or_else(invalid)?);
    let [before, after] = set(admin, Action::SetUsage, counters, used, &author).await?;
    Ok(SetUsageResponse { before, after })
}

/// Gives the limits before and after.
async fn set(
    admin: &Admin,
    action: Action,
    selector: Option<CounterSelector>,
    used: Amount,
    author: &Author,
) -> Result<[Vec<LimitStatus>; 2], Status> {
    let selector = selector.ok_or_else(|| Status::invalid_argument("counters: it must be set"))?;
    let (snapshot, name) = (admin.limiter.snapshot(), selector.domain.as_bytes());
    let domain = snapshot.rules().domain(name).ok_or_else(|| unknown_domain(&snapshot, name))?;
    let (plan, target) = (select(domain, &selector)?, target(&selector));
    let database = &admin.kept()?.database;

    let before = admin.engine.read(&plan.charges, CallOptions::default()).await;
    let mut change = database.run(database.records.change(Timestamp::now)).await.map_err(unavailable)?;
    let id = change.intend(action, domain.name(), &target, &describe(&plan, &before), author).await;
    let id = id.map_err(unavailable)?;
    change.commit().await.map_err(unavailable)?;

    let after = replace_usage(admin, &plan, &before, used).await;
    let (state, outcome) = match &after {
        Ok(after) => (describe(&plan, after), DONE.into()),
        Err(cause) => (String::new(), format!("failed: {cause}")),
    };
    info!(id, domain = ?domain.name(), by = ?author.actor, outcome, "A {} was asked for", action.name());
    if let Err(cause) = database.records.conclude(id, &state, &outcome).await {
        error!(id, outcome, "The audit trail has an intent, and could not be given its outcome: {cause}");
    }
    let verdicts = [before, after.map_err(Status::unavailable)?];
    Ok(verdicts.map(|verdict| Applied::all(&plan, &verdict).map(limit_status).collect()))
}

async fn replace_usage(
    admin: &Admin,
    plan: &Plan<'_>,
    before: &Verdict,
    used: Amount,
) -> Result<Verdict, &'static str> {
    if before.basis != Basis::Exact {
        // Tried anyway, it would change this replica's fallback count and no other.
        return Err("the store does not answer, so nothing was changed");
    }
    let step =
        |charge: &Charge, effect, amount| Charge { effect, amount, reach: Span::ZERO, ..charge.clone() };
    let steps = plan
        .charges
        .iter()
        .flat_map(|charge| [step(charge, Effect::Refund, Amount::MAX), step(charge, Effect::Incurred, used)]);
    let steps: Vec<_> = steps.filter(|step| !step.amount.is_zero()).collect();
    if admin.engine.decide(&steps, CallOptions::default()).await.basis != Basis::Exact {
        return Err("the store did not confirm it; read the usage once the store answers again");
    }
    Ok(admin.engine.read(&plan.charges, CallOptions::default()).await)
}

/// Such as `org=acme user=ann`.
fn target(selector: &CounterSelector) -> String {
    let mut attributes: Vec<_> = selector.attributes.iter().collect();
    attributes.sort_unstable();
    let entries = selector.descriptors.iter().flat_map(|it| &it.entries).map(|it| (&it.key, &it.value));
    let pairs =
        attributes.into_iter().chain(entries).map(|(key, value)| format!("{}={}", shown(key), shown(value)));
    excerpt(Vec::from_iter(pairs).join(" "))
}

/// A line for each limit, with its usage.
fn describe(plan: &Plan, verdict: &Verdict) -> String {
    let line = |Applied { limit, label, standing, .. }| {
        let used = if verdict.basis == Basis::Exact { standing.used.get().to_string() } else { "?".into() };
        format!("{} ({}): {used} used", shown(&label.policy), quotaline_policy::describe_limit(limit))
    };
    Vec::from_iter(Applied::all(plan, verdict).map(line)).join("\n")
}
