//! The rest of Quotaline's own protocol: checks that wait or hold, Settle and Report.

use std::time::Duration;

use prost::Message;
use quotaline_core::{Amount, Basis, Priority, Report, Span};
use quotaline_engine::{Admission, SettleError, Settled};
use quotaline_policy::{MAX_COSTS, NamedCost};
use quotaline_proto::wire::v1::check_limit_request::AttributesEntry;
use quotaline_proto::wire::v1::report_request::Outcome;
use quotaline_proto::wire::v1::{
    self, CheckLimitRequest, CheckLimitResponse, ReportRequest, ReportResponse, SettleRequest, SettleResponse,
};
use tonic::Status;

use super::check::{ask, check_response, invalid, missing_attributes, paced_limits};
use super::duration;
use crate::limiter::{Applicant, Door, Snapshot, Wishes};
use crate::transport::grpc::Timing;

/// A waiting call keeps its request, so this and `pacing.max_waiting` bound their memory together.
const MAX_WAITING_BYTES: usize = 8 * 1024;

pub fn waits_or_holds(request: &CheckLimitRequest) -> bool {
    request.hold || request.max_wait.is_some()
}

#[inline]
pub fn priority(number: i32) -> Result<Priority, String> {
    match v1::Priority::try_from(number) {
        Ok(v1::Priority::Unspecified | v1::Priority::Normal) => Ok(Priority::Normal),
        Ok(v1::Priority::Low) => Ok(Priority::Low),
        Ok(v1::Priority::High) => Ok(Priority::High),
        Err(_) => {
            Err(format!("priority: {number} is none of PRIORITY_LOW, PRIORITY_NORMAL and PRIORITY_HIGH"))
        }
    }
}

fn span(field: &str, value: Option<prost_types::Duration>) -> Result<Option<Span>, String> {
    let span = value.map(|value| Duration::try_from(value).map(Span::from)).transpose();
    span.map_err(|_| format!("{field}: it must not be negative"))
}

fn wishes(door: Door, request: &CheckLimitRequest) -> Result<Wishes, String> {
    let max_wait = span("max_wait", request.max_wait)?.unwrap_or_default();
    if max_wait > Span::ZERO {
        if door == Door::Batch {
            return Err("max_wait: a call in a batch cannot wait; send it to CheckLimit".into());
        }
        if let bytes @ MAX_WAITING_BYTES.. = request.encoded_len() {
            return Err(format!(
                "max_wait: the request has {bytes} bytes, and one that waits must have fewer than {MAX_WAITING_BYTES}"
            ));
        }
    }
    Ok(Wishes { priority: priority(request.priority)?, max_wait, hold: request.hold })
}

/// Begins a check that waits or holds. It is charged when it is first polled.
pub fn admit(
    snapshot: &Snapshot,
    door: Door,
    request: &CheckLimitRequest,
    timing: Timing,
) -> Result<impl Future<Output = CheckLimitResponse> + Send + use<>, Status> {
    let wishes = wishes(door, request).map_err(|message| invalid(snapshot, door, message))?;
    let applicant = ask(snapshot, door, request, timing, |question| snapshot.enrol(question, wishes))?;
    // The request's fields are slices of its connection's buffer, all of which they would keep in memory.
    let request = request.encode_to_vec();
    Ok(async move {
        let admission = applicant.admit().await;
        Box::pin(reply(&applicant, admission, &request, door, timing)).await
    })
}

async fn reply(
    applicant: &Applicant,
    admission: Admission,
    request: &[u8],
    door: Door,
    timing: Timing,
) -> CheckLimitResponse {
    let (request, verdict) = (CheckLimitRequest::decode(request).unwrap_or_default(), &admission.verdict);
    // All that can be said if the domain has gone during the wait.
    let mut response = CheckLimitResponse {
        allowed: Some(verdict.allowed),
        retry_after: verdict.retry_after.map(duration),
        degraded: verdict.basis == Basis::Degraded,
        ..Default::default()
    };
    if let Some(snapshot) = applicant.latest_snapshot() {
        let begun = ask(&snapshot, door, &request, timing, |it| snapshot.conclude(it, applicant, verdict));
        if let Ok(begun) = begun {
            response = begun.reply(|outcome| check_response(outcome, &request)).await;
        }
        if request.max_wait.is_some() {
            snapshot.metrics().pacing.count_wait(&admission);
        }
        if door == Door::Check {
            let arrived = timing.arrived + Duration::from(admission.waited);
            snapshot.metrics().time_request(door, Timing { arrived, ..timing });
        }
    }
    CheckLimitResponse {
        waited: request.max_wait.map(|_| duration(admission.waited)),
        ticket: admission.ticket.map(|ticket| ticket.to_string().into()).unwrap_or_default(),
        ..response
    }
}

pub async fn settle(
    snapshot: &Snapshot,
    request: SettleRequest,
    timing: Timing,
) -> Result<SettleResponse, Status> {
    let refuse = |message: String| invalid(snapshot, Door::Settle, message);
    if request.ticket.is_empty() {
        return Err(refuse(
            "ticket: it must be set; CheckLimit gives one to an allowed call with `hold`".into(),
        ));
    }
    if request.costs.len() > MAX_COSTS {
        let count = request.costs.len();
        return Err(refuse(format!("costs: there are {count}, and at most {MAX_COSTS} are allowed")));
    }
    let costs: Vec<_> =
        request.costs.iter().map(|it| NamedCost { name: &it.key, amount: Amount::new(it.value) }).collect();
    let outcome = match String::from_utf8_lossy(&request.ticket).parse() {
        Ok(ticket) => {
            snapshot.check_costs(&ticket, &costs).map_err(|error| refuse(error.to_string()))?;
            snapshot.settle(&ticket, request.cost.map(Amount::new), &costs, request.reset, timing).await
        }
        Err(error) => Err(error),
    };
    snapshot.metrics().pacing.count_settlement(outcome);
    match outcome {
        Ok(settled) => Ok(SettleResponse { already_settled: Some(settled == Settled::Before) }),
        Err(error @ SettleError::Unknown) => Err(Status::not_found(format!("ticket: {error}"))),
        Err(error @ SettleError::StoreDown) => Err(Status::unavailable(error.to_string())),
    }
}

pub async fn report(
    snapshot: &Snapshot,
    request: ReportRequest,
    timing: Timing,
) -> Result<ReportResponse, Status> {
    let report = read_report(&request).map_err(|message| invalid(snapshot, Door::Report, message))?;
    let attributes =
        request.attributes.into_iter().map(|it| AttributesEntry { key: it.key, value: it.value });
    let call =
        CheckLimitRequest { domain: request.domain, attributes: attributes.collect(), ..Default::default() };
    let reported = ask(snapshot, Door::Report, &call, timing, |question| snapshot.report(question, report))?;
    let reply = reported.await.reply(|outcome| ReportResponse {
        limits: paced_limits(snapshot, outcome),
        missing_attributes: missing_attributes(outcome),
        degraded: outcome.verdict.basis == Basis::Degraded,
    });
    Ok(reply.await)
}

fn read_report(request: &ReportRequest) -> Result<Report, String> {
    let succeeded = match Outcome::try_from(request.outcome) {
        Ok(Outcome::Unspecified) => None,
        Ok(outcome) => Some(outcome == Outcome::Ok),
        Err(_) => {
            let number = request.outcome;
            return Err(format!(
                "outcome: {number} is none of OUTCOME_OK, OUTCOME_THROTTLED and OUTCOME_FAILED"
            ));
        }
    };
    if request.pressure.is_some_and(|pressure| !(0.0..=1.0).contains(&pressure)) {
        return Err("pressure: it must be from 0 to 1".into());
    }
    let report = Report {
        succeeded,
        response_time: span("response_time", request.response_time)?,
        pressure: request.pressure,
        retry_after: span("retry_after", request.retry_after)?,
    };
    if report == Report::default() {
        return Err("outcome: set it, or one of response_time, pressure and retry_after".into());
    }
    Ok(report)
}
