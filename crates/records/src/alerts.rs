//! Alerts about tenants that keep being denied, and the queue of their deliveries.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};

use crate::error::{Error, in_time};
use crate::row::{Columns, signed};
use crate::{Cursor, Records, ViolationKey};

const ALERTS: &str = "alerts";
/// The tenants with the most violations go first, and the others wait for the next check.
const MOST_PER_CHECK: i64 = 100;

/// A tenant is alerted about when `threshold` of its violations within `window` are not yet covered by an
/// alert, and at most once in `window`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AlertRule {
    pub threshold: u64,
    pub window: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alert {
    pub id: u64,
    pub raised_at: Timestamp,
    pub domain: String,
    pub tenant: String,
    /// The violations that it covers, and when they happened.
    pub count: u64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
    /// How often its delivery has been begun.
    pub attempts: u64,
}

impl Alert {
    fn read(row: &AnyRow) -> sqlx::Result<Self> {
        let (id, raised_at) = (row.number("id")?, row.time("raised_at")?);
        Ok(Self { attempts: row.number("attempts")?, ..Self::about(row, id, raised_at)? })
    }

    fn about(row: &AnyRow, id: u64, raised_at: Timestamp) -> sqlx::Result<Self> {
        Ok(Self {
            id,
            raised_at,
            domain: row.try_get("domain")?,
            tenant: row.try_get("tenant")?,
            count: row.number("denied")?,
            first_at: row.time("first_at")?,
            last_at: row.time("last_at")?,
            attempts: 0,
        })
    }

    async fn write(&self, connection: &mut AnyConnection, deliver: bool) -> sqlx::Result<()> {
        let now = self.raised_at.as_microsecond();
        sqlx::query(
            "INSERT INTO quotaline_alerts (id, raised_at, domain, tenant, denied, first_at, last_at, attempts,
                 due_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8)",
        )
        .bind(signed(self.id))
        .bind(now)
        .bind(&self.domain)
        .bind(&self.tenant)
        .bind(signed(self.count))
        .bind(self.first_at.as_microsecond())
        .bind(self.last_at.as_microsecond())
        .bind(deliver.then_some(now))
        .execute(&mut *connection)
        .await?;
        sqlx::query(
            "UPDATE quotaline_violations SET unalerted = 0, alerted_at = $1
             WHERE domain = $2 AND tenant = $3 AND minute >= $4 AND unalerted > 0",
        )
        .bind(now)
        .bind(&self.domain)
        .bind(&self.tenant)
        .bind(ViolationKey::minute_of(self.first_at))
        .execute(connection)
        .await
        .map(drop)
    }
}

impl Records {
    /// Raises the alerts that are due. However many replicas ask, each alert is given to one of them.
    /// With `deliver` it also joins the queue of [`Self::claim_delivery`].
    pub async fn raise_alerts(
        &self,
        rule: AlertRule,
        deliver: bool,
        now: Timestamp,
    ) -> Result<Vec<Alert>, Error> {
        let since = now.saturating_sub(rule.window).unwrap_or(Timestamp::MIN);
        let offenders = sqlx::query(
            "SELECT domain, tenant, CAST(SUM(unalerted) AS BIGINT) AS denied, MIN(first_at) AS first_at,
                 MAX(last_at) AS last_at
             FROM quotaline_violations AS v WHERE minute >= $1 AND last_at > $2 AND unalerted > 0
             GROUP BY domain, tenant
             HAVING SUM(unalerted) >= $3 AND NOT EXISTS (SELECT 1 FROM quotaline_alerts AS a
                 WHERE a.tenant = v.tenant AND a.domain = v.domain AND a.raised_at > $2)
             ORDER BY 3 DESC, domain, tenant LIMIT $4",
        )
        .bind(ViolationKey::minute_of(since))
        .bind(since.as_microsecond())
        .bind(signed(rule.threshold))
        .bind(MOST_PER_CHECK);
        in_time(async {
            let (mut transaction, last) = self.hold(ALERTS).await?;
            let mut alerts = Vec::new();
            for (id, row) in (last.id + 1..).zip(offenders.fetch_all(&mut *transaction).await?) {
                let alert = Alert::about(&row, id, now)?;
                alert.write(&mut transaction, deliver).await?;
                alerts.push(alert);
            }
            if let Some(alert) = alerts.last() {
                Cursor { id: alert.id, at: now }.write(&mut transaction, ALERTS).await?;
                transaction.commit().await?;
            }
            Ok(alerts)
        })
        .await
    }

    /// Takes an alert whose delivery is due. No other replica gets it before `until`.
    pub async fn claim_delivery(&self, now: Timestamp, until: Timestamp) -> Result<Option<Alert>, Error> {
        let due = sqlx::query("SELECT id FROM quotaline_alerts WHERE due_at <= $1 ORDER BY due_at LIMIT 1");
        let claim = sqlx::query(
            "UPDATE quotaline_alerts SET attempts = attempts + 1, due_at = $1 WHERE due_at <= $2 AND id = $3
             RETURNING *",
        );
        in_time(async {
            let Some(due) = due.bind(now.as_microsecond()).fetch_optional(&self.pool).await? else {
                return Ok(None);
            };
            let claim = claim.bind(until.as_microsecond()).bind(now.as_microsecond());
            let claim = claim.bind(signed(due.number("id")?)).try_map(|row| Alert::read(&row));
            // All rows, so that SQLite has committed by the time this returns.
            Ok(claim.fetch_all(&self.pool).await?.pop())
        })
        .await
    }

    /// Ends an attempt to deliver an alert. Without `retry_at` there is no other.
    pub async fn end_delivery(&self, id: u64, retry_at: Option<Timestamp>) -> Result<(), Error> {
        let query = sqlx::query("UPDATE quotaline_alerts SET due_at = $1 WHERE id = $2");
        let query = query.bind(retry_at.map(Timestamp::as_microsecond)).bind(signed(id));
        in_time(async { Ok(query.execute(&self.pool).await.map(drop)?) }).await
    }
}
