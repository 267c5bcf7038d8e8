//! Raises alerts about tenants that keep being denied, delivers them, and forgets old violations.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use quotaline_records::{Alert, Error};
use tokio::time::sleep;
use tracing::{debug, error, warn};

use super::database::Database;
use super::violations::Violations;
use super::webhook::{self, Webhook};
use crate::config;

const DELIVERY_POLL: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);
/// With that backoff, about a day.
const MAX_ATTEMPTS: u64 = 300;

pub fn start(settings: &config::Admin, database: &Arc<Database>, violations: &Arc<Violations>) -> Result<()> {
    if let Some(url) = &settings.alerts.webhook_url {
        let webhook = Webhook::new(url, settings.alerts.rule)?;
        tokio::spawn(deliver(webhook, Arc::clone(database)));
    }
    let (settings, database, violations) = (settings.clone(), Arc::clone(database), Arc::clone(violations));
    tokio::spawn(async move {
        loop {
            sleep(settings.alerts.interval).await;
            if database.problem().is_none()
                && let Err(error) = check(&settings, &database, &violations).await
            {
                warn!("Violations could not be checked for alerts: {error}");
            }
        }
    });
    Ok(())
}

async fn check(
    settings: &config::Admin,
    database: &Database,
    violations: &Arc<Violations>,
) -> Result<(), Error> {
    violations.write().await?;
    let (config::Alerts { rule, webhook_url, .. }, now) = (&settings.alerts, Timestamp::now());
    loop {
        let alerts = database.records.raise_alerts(*rule, webhook_url.is_some(), now).await?;
        if alerts.is_empty() {
            break;
        }
        for Alert { id, domain, tenant, count, .. } in alerts {
            warn!(id, ?domain, ?tenant, violations = count, "Alert: a tenant keeps exceeding its limits");
        }
    }
    let expired = now.saturating_sub(settings.violation_retention).unwrap_or(Timestamp::MIN);
    database.records.forget_violations(expired).await
}

/// The queue is in the database, so a delivery outlives the replica that raised the alert.
async fn deliver(webhook: Webhook, database: Arc<Database>) {
    loop {
        sleep(DELIVERY_POLL).await;
        if database.problem().is_none()
            && let Err(error) = deliver_due(&webhook, &database).await
        {
            debug!(%error, "the queue of alerts cannot be read");
        }
    }
}

async fn deliver_due(webhook: &Webhook, database: &Database) -> Result<(), Error> {
    let after = |wait| Timestamp::now().saturating_add(wait).unwrap_or(Timestamp::MAX);
    // The claim outlasts the attempt, even with clocks that differ a little.
    while let Some(alert) =
        database.records.claim_delivery(Timestamp::now(), after(webhook::TIMEOUT * 6)).await?
    {
        let Alert { id, attempts, .. } = alert;
        let retry_at = match webhook.send(&alert).await {
            Ok(()) => None,
            Err(cause) if attempts >= MAX_ATTEMPTS => {
                error!(id, attempts, "An alert is given up, as its webhook keeps failing: {cause:#}");
                None
            }
            Err(cause) => {
                warn!(id, attempts, "An alert's webhook failed, and will be tried again: {cause:#}");
                Some(after(backoff(attempts)))
            }
        };
        database.records.end_delivery(id, retry_at).await?;
    }
    Ok(())
}

fn backoff(attempts: u64) -> Duration {
    Duration::from_secs(1 << attempts.saturating_sub(1).min(16)).min(LONGEST_BACKOFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_double_their_wait_and_go_on_for_a_day() {
        assert_eq!(
            [1, 2, 3, 9, 10, 299].map(|attempts| backoff(attempts).as_secs()),
            [1, 2, 4, 256, 300, 300]
        );
        assert_eq!((1..MAX_ATTEMPTS).map(backoff).sum::<Duration>().as_secs() / 3600, 24);
    }
}
