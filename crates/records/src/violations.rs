//! Denied calls, folded into one row for each minute, tenant, endpoint and policy.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::any::AnyRow;
use sqlx::{AssertSqlSafe, Row};

use crate::Records;
use crate::error::{Error, in_time};
use crate::row::{Columns, Query, signed};

const ROWS_PER_STATEMENT: usize = 50;
const BOUND_PER_ROW: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ViolationKey {
    /// Since 1970.
    pub minute: i64,
    pub domain: String,
    pub tenant: String,
    pub endpoint: String,
    pub policy: String,
}

impl ViolationKey {
    pub fn minute_of(time: Timestamp) -> i64 {
        time.as_second().div_euclid(60)
    }
}

/// Some denied calls, with the limit and the usage that the last of them met.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Denials {
    pub count: u64,
    pub rate: f64,
    pub period: Duration,
    pub used: u64,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

impl Denials {
    pub fn add(&mut self, later: Self) {
        *self =
            Self { count: self.count + later.count, first_at: self.first_at.min(later.first_at), ..later };
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub key: ViolationKey,
    pub denials: Denials,
    pub alerted_at: Option<Timestamp>,
}

/// Text that is empty lets everything through.
#[derive(Clone, Debug, Default)]
pub struct ViolationFilter {
    pub domain: String,
    pub tenant: String,
    /// The last row of the page before.
    pub after: Option<ViolationKey>,
}

impl Violation {
    fn read(row: &AnyRow) -> sqlx::Result<Self> {
        let key = ViolationKey {
            minute: row.try_get("minute")?,
            domain: row.try_get("domain")?,
            tenant: row.try_get("tenant")?,
            endpoint: row.try_get("endpoint")?,
            policy: row.try_get("policy")?,
        };
        let denials = Denials {
            count: row.number("denied")?,
            rate: row.try_get("rate")?,
            period: Duration::from_micros(row.number("period_micros")?),
            used: row.number("used")?,
            first_at: row.time("first_at")?,
            last_at: row.time("last_at")?,
        };
        Ok(Self { key, denials, alerted_at: row.optional_time("alerted_at")? })
    }
}

impl Records {
    /// Adds all of them or none. No key may come twice, and they should be in order, so that two replicas
    /// do not wait for each other's rows.
    pub async fn add_violations(&self, rows: &[(ViolationKey, Denials)]) -> Result<(), Error> {
        in_time(async {
            let mut transaction = self.pool.begin().await?;
            for rows in rows.chunks(ROWS_PER_STATEMENT) {
                let query = rows.iter().fold(sqlx::query(upsert(rows.len())), bind_row);
                query.execute(&mut *transaction).await?;
            }
            Ok(transaction.commit().await?)
        })
        .await
    }

    /// The newest minute first.
    pub async fn violations(&self, filter: &ViolationFilter, most: u32) -> Result<Vec<Violation>, Error> {
        // A condition that can be switched off would keep the database from using the index.
        let tenant = if filter.tenant.is_empty() { "''" } else { "tenant" };
        let sql = format!(
            "SELECT * FROM quotaline_violations WHERE $1 = {tenant} AND $2 IN ('', domain) AND minute <= $3
                 AND (minute, domain, tenant, endpoint, policy) < ($3, $4, $5, $6, $7)
             ORDER BY minute DESC, domain DESC, tenant DESC, endpoint DESC, policy DESC LIMIT $8"
        );
        let after = filter.after.clone().unwrap_or(ViolationKey { minute: i64::MAX, ..Default::default() });
        let query = sqlx::query(AssertSqlSafe(sql)).bind(&filter.tenant).bind(&filter.domain);
        let query = bind_key(query, &after).bind(i64::from(most)).try_map(|row| Violation::read(&row));
        in_time(async { Ok(query.fetch_all(&self.pool).await?) }).await
    }

    /// Removes the violations of the minutes that had ended by `time`, and the alerts raised by then.
    pub async fn forget_violations(&self, time: Timestamp) -> Result<(), Error> {
        // An hour of them at a time, so that a long backlog never holds the database for long.
        const OLDEST: &str = "DELETE FROM quotaline_violations
            WHERE minute < $1 AND minute < (SELECT MIN(minute) + 60 FROM quotaline_violations)";
        let run = |sql, bound: i64| {
            in_time(
                async move { Ok(sqlx::query(sql).bind(bound).execute(&self.pool).await?.rows_affected()) },
            )
        };
        while run(OLDEST, ViolationKey::minute_of(time)).await? > 0 {}
        run("DELETE FROM quotaline_alerts WHERE raised_at < $1", time.as_microsecond()).await.map(drop)
    }
}

/// Only the numbers of placeholders are formatted into it.
fn upsert(rows: usize) -> AssertSqlSafe<String> {
    let row = |index| {
        let places = (1..=BOUND_PER_ROW).map(|column| format!("${}", index * BOUND_PER_ROW + column));
        format!("({})", Vec::from_iter(places).join(", "))
    };
    AssertSqlSafe(format!(
        "INSERT INTO quotaline_violations AS old (minute, domain, tenant, endpoint, policy, denied, unalerted,
             rate, period_micros, used, first_at, last_at)
         VALUES {}
         ON CONFLICT (minute, domain, tenant, endpoint, policy) DO UPDATE SET
             denied = old.denied + excluded.denied, unalerted = old.unalerted + excluded.unalerted,
             rate = excluded.rate, period_micros = excluded.period_micros, used = excluded.used,
             first_at = CASE WHEN old.first_at < excluded.first_at THEN old.first_at ELSE excluded.first_at END,
             last_at = CASE WHEN old.last_at > excluded.last_at THEN old.last_at ELSE excluded.last_at END",
        Vec::from_iter((0..rows).map(row)).join(", ")
    ))
}

fn bind_key<'q>(query: Query<'q>, key: &ViolationKey) -> Query<'q> {
    query.bind(key.minute).bind(&key.domain).bind(&key.tenant).bind(&key.endpoint).bind(&key.policy)
}

fn bind_row<'q>(query: Query<'q>, (key, denials): &(ViolationKey, Denials)) -> Query<'q> {
    bind_key(query, key)
        .bind(signed(denials.count))
        .bind(signed(denials.count))
        .bind(denials.rate)
        .bind(i64::try_from(denials.period.as_micros()).unwrap_or(i64::MAX))
        .bind(signed(denials.used))
        .bind(denials.first_at.as_microsecond())
        .bind(denials.last_at.as_microsecond())
}
