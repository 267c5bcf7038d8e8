//! PutPolicy, DeletePolicy and ListPolicies.

use std::ops::Bound;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use quotaline_policy::{Change, Problems, Source, parse_run_time};
use quotaline_proto::v1::{
    DeletePolicyRequest, DeletePolicyResponse, ListPoliciesRequest, ListPoliciesResponse, PutPolicyRequest,
    PutPolicyResponse, RunTimePolicy,
};
use quotaline_records::{Draft, Error, StoredPolicy};
use tonic::Status;
use tracing::info;

use super::table::Key;
use super::{Policies, SOURCE_NAME};
use crate::admin::access::Caller;
use crate::admin::convert::{Page, check_long_text, check_text, excerpt, timestamp};
use crate::admin::database::unavailable;
use crate::admin::{Admin, aside};

const MAX_TEXT_BYTES: usize = 64 * 1024;

pub async fn put(
    admin: &Admin,
    caller: Caller,
    request: PutPolicyRequest,
) -> Result<PutPolicyResponse, Status> {
    let expires_at = expiry(&request, Timestamp::now())?;
    let PutPolicyRequest { text, revision, reason, on_behalf_of, validate_only, .. } = request;
    let author = caller.author(on_behalf_of, reason)?;
    let (draft, change) = aside(move || read(text, expires_at)).await?;
    if validate_only {
        let mut warnings = check(admin, change).await.map_err(invalid)?;
        warnings.extend(displaced(admin, &draft).await);
        let Draft { domain, name, text, expires_at } = draft;
        let expire_time = expires_at.map(timestamp);
        let policy = RunTimePolicy { domain, name, text, expire_time, ..RunTimePolicy::default() };
        return Ok(PutPolicyResponse { policy: Some(policy), warnings });
    }

    let policies = admin.writable_policies()?;
    let mut edit = policies.edit().await.map_err(unavailable)?;
    check_revision(policies, &(draft.domain.clone(), draft.name.clone()), revision).await?;
    let mut warnings = check(admin, change).await.map_err(invalid)?;
    warnings.extend(displaced(admin, &draft).await);
    let stored = edit.change.put(draft, &author).await.map_err(unavailable)?;
    edit.commit().await.map_err(in_doubt)?;
    info!(domain = ?stored.domain, name = ?stored.name, by = ?author.actor, "A run-time policy was put");
    Ok(PutPolicyResponse { policy: Some(describe(stored, None)), warnings })
}

/// A replica that cannot share its policies may still remove those that it has.
pub async fn delete(
    admin: &Admin,
    caller: Caller,
    DeletePolicyRequest { domain, name, revision, reason, on_behalf_of }: DeletePolicyRequest,
) -> Result<DeletePolicyResponse, Status> {
    check_text("domain", &domain)?;
    check_text("name", &name)?;
    let author = caller.author(on_behalf_of, reason)?;
    let policies = &admin.kept()?.policies;
    let mut edit = policies.edit().await.map_err(unavailable)?;
    let Some(deleted) = edit.change.delete(&domain, &name, &author).await.map_err(unavailable)? else {
        let message = format!("{domain:?} has no run-time policy {name:?}; a file's is removed in its file");
        return Err(Status::not_found(excerpt(message)));
    };
    check_revision(policies, &(domain.clone(), name.clone()), revision).await?;
    let needed =
        |problems| Status::failed_precondition(excerpt(format!("other policies need it: {problems}")));
    check(admin, Change::delete(&domain, &name)).await.map_err(needed)?;
    edit.commit().await.map_err(in_doubt)?;
    info!(?domain, ?name, by = ?author.actor, "A run-time policy was deleted");
    Ok(DeletePolicyResponse { policy: Some(describe(deleted, None)) })
}

/// From memory, so that it works while the database is down.
pub async fn list(
    admin: &Admin,
    _: Caller,
    ListPoliciesRequest { domain, name_prefix, page_size, page_token }: ListPoliciesRequest,
) -> Result<ListPoliciesResponse, Status> {
    let mut page = Page::<Key>::new(page_size, &page_token)?;
    let Ok(kept) = admin.kept() else { return Ok(ListPoliciesResponse::default()) };
    let table = kept.policies.table.clone().lock_owned().await;
    if table.cursor.is_none() {
        let cause = kept.database.problem().unwrap_or_default();
        return Err(Status::unavailable(format!("the database has not been read yet: {cause}")));
    }
    let first = Bound::Included((domain.clone(), name_prefix.clone()));
    let start = page.after.take().map_or(first, Bound::Excluded);
    Ok(aside(move || {
        let in_domain = table.range(start).take_while(|it| domain.is_empty() || it.domain == domain);
        let wanted =
            in_domain.filter(|it| it.name.starts_with(&name_prefix)).take(page.rows_to_read() as usize);
        let mut policies: Vec<_> = wanted.map(|it| describe(it.clone(), table.problem(it))).collect();
        let next_page_token = page.finish(&mut policies, |it| (it.domain.clone(), it.name.clone()));
        ListPoliciesResponse { policies, next_page_token }
    })
    .await)
}

fn read(text: String, expires_at: Option<Timestamp>) -> Result<(Draft, Change), Status> {
    check_long_text("text", &text, MAX_TEXT_BYTES)?;
    let policies = parse_run_time(Source::new(SOURCE_NAME, &text)).map_err(invalid)?;
    let [policy] = <[_; 1]>::try_from(policies).map_err(|policies| {
        Status::invalid_argument(format!("text: it has {} policies; put one at a time", policies.len()))
    })?;
    check_text("domain", &policy.domain)?;
    check_text("name", &policy.name)?;
    Ok((
        Draft { domain: policy.domain.clone(), name: policy.name.clone(), text, expires_at },
        Change::put(policy),
    ))
}

fn expiry(request: &PutPolicyRequest, now: Timestamp) -> Result<Option<Timestamp>, Status> {
    let (field, end) = match (request.expire_time, request.ttl) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(Status::invalid_argument("ttl: give it or expire_time, not both")),
        (Some(time), None) => {
            ("expire_time", SystemTime::try_from(time).ok().and_then(|it| it.try_into().ok()))
        }
        (None, Some(ttl)) => ("ttl", Duration::try_from(ttl).ok().and_then(|ttl| now.checked_add(ttl).ok())),
    };
    let past =
        || Status::invalid_argument(format!("{field}: the policy must end between now and the year 9999"));
    end.filter(|end| *end > now).map(Some).ok_or_else(past)
}

async fn check_revision(policies: &Policies, key: &Key, expected: Option<u64>) -> Result<(), Status> {
    let table = policies.table.lock().await;
    let current = table.get(key);
    let state = match (expected, current) {
        (None, _) | (Some(0), None) => return Ok(()),
        (Some(expected), Some(current)) if expected == current.revision => return Ok(()),
        (Some(_), None) => "has been deleted, or never existed".into(),
        (Some(_), Some(StoredPolicy { revision, updated_by, updated_at, .. })) => {
            format!("is at revision {revision}, which {updated_by:?} made at {updated_at:.0}")
        }
    };
    Err(Status::aborted(format!("revision: the policy {state}; read it again before you change it")))
}

/// A warning if the draft takes the place of a policy with an expiry, since that one never comes back.
async fn displaced(admin: &Admin, draft: &Draft) -> Option<String> {
    let table = admin.kept().ok()?.policies.table.lock().await;
    let StoredPolicy { name, revision, updated_by, expires_at, .. } =
        table.get(&(draft.domain.clone(), draft.name.clone()))?;
    let end = expires_at.filter(|end| *end > Timestamp::now())?;
    Some(format!(
        "this replaces revision {revision} of {name:?}, which {updated_by:?} put and which would have ended at \
         {end:.0}. That one does not come back; to keep both, give them different names"
    ))
}

/// Gives the warnings.
async fn check(admin: &Admin, change: Change) -> Result<Vec<String>, Problems> {
    let snapshot = admin.limiter.snapshot();
    let warnings = aside(move || snapshot.layers().check(&[change])).await?;
    Ok(warnings.iter().map(ToString::to_string).collect())
}

fn invalid(problems: Problems) -> Status {
    Status::invalid_argument(excerpt(problems))
}

fn in_doubt(error: Error) -> Status {
    Status::unavailable(format!("the database failed: {error}. The audit trail shows if the change was made"))
}

fn describe(policy: StoredPolicy, problem: Option<String>) -> RunTimePolicy {
    RunTimePolicy {
        domain: policy.domain,
        name: policy.name,
        text: policy.text,
        revision: policy.revision,
        expire_time: policy.expires_at.map(timestamp),
        reverts_to: policy.reverts_to,
        create_time: Some(timestamp(policy.created_at)),
        update_time: Some(timestamp(policy.updated_at)),
        updated_by: policy.updated_by,
        on_behalf_of: policy.on_behalf_of,
        problem: problem.unwrap_or_default(),
    }
}
