//! ListAudit and ListViolations.

use quotaline_proto::v1::{
    self, ListAuditRequest, ListAuditResponse, ListViolationsRequest, ListViolationsResponse,
};
use quotaline_records::{AuditEntry, AuditFilter, Violation, ViolationFilter, ViolationKey};
use tonic::Status;

use super::access::Caller;
use super::convert::{Page, check_text, duration, timestamp};
use super::database::unavailable;
use super::{Admin, Kept};
use crate::traffic::shown;

pub async fn list_audit(
    admin: &Admin,
    _: Caller,
    ListAuditRequest { domain, target, page_size, page_token }: ListAuditRequest,
) -> Result<ListAuditResponse, Status> {
    check_text("domain", &domain)?;
    check_text("target", &target)?;
    let page = Page::new(page_size, &page_token)?;
    let (database, filter) =
        (&admin.kept()?.database, AuditFilter { domain, target, older_than: page.after });
    let rows =
        database.run(database.records.audit(&filter, page.rows_to_read())).await.map_err(unavailable)?;
    let mut entries = rows.into_iter().map(audit_entry).collect();
    let next_page_token = page.finish(&mut entries, |entry: &v1::AuditEntry| entry.id);
    Ok(ListAuditResponse { entries, next_page_token })
}

fn audit_entry(entry: AuditEntry) -> v1::AuditEntry {
    v1::AuditEntry {
        id: entry.id,
        time: Some(timestamp(entry.at)),
        actor: entry.author.actor,
        on_behalf_of: entry.author.on_behalf_of,
        reason: entry.author.reason,
        action: entry.action,
        domain: entry.domain,
        target: entry.target,
        before: entry.before,
        after: entry.after,
        outcome: entry.outcome,
        expire_time: entry.expires_at.map(timestamp),
    }
}

pub async fn list_violations(
    admin: &Admin,
    _: Caller,
    ListViolationsRequest { domain, tenant, page_size, page_token }: ListViolationsRequest,
) -> Result<ListViolationsResponse, Status> {
    check_text("domain", &domain)?;
    let page = Page::<(i64, [String; 4])>::new(page_size, &page_token)?;
    let after = page.after.clone().map(|(minute, [domain, tenant, endpoint, policy])| ViolationKey {
        minute,
        domain,
        tenant,
        endpoint,
        policy,
    });
    let Kept { database, violations, .. } = admin.kept()?;
    // So that the list has what this replica denied a moment ago.
    violations.write().await.map_err(unavailable)?;
    let filter = ViolationFilter { domain, tenant: shown(tenant), after };
    let rows = database.run(database.records.violations(&filter, page.rows_to_read())).await;
    let mut violations = rows.map_err(unavailable)?.into_iter().map(violation).collect();
    let next_page_token = page.finish(&mut violations, |last: &v1::Violation| {
        let minute = last.first_time.map_or(0, |time| time.seconds.div_euclid(60));
        (minute, [&last.domain, &last.tenant, &last.endpoint, &last.policy].map(String::clone))
    });
    Ok(ListViolationsResponse { violations, next_page_token })
}

fn violation(Violation { key, denials, alerted_at }: Violation) -> v1::Violation {
    v1::Violation {
        domain: key.domain,
        tenant: key.tenant,
        endpoint: key.endpoint,
        policy: key.policy,
        count: denials.count,
        limit: denials.rate,
        period: duration(denials.period),
        used: denials.used,
        first_time: Some(timestamp(denials.first_at)),
        last_time: Some(timestamp(denials.last_at)),
        alerted: alerted_at.is_some(),
        alert_time: alerted_at.map(timestamp),
    }
}
