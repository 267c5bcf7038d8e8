//! Between our types and the few that both databases have.

use jiff::Timestamp;
use sqlx::Row;
use sqlx::any::AnyRow;

pub(crate) type Query<'q> = sqlx::query::Query<'q, sqlx::Any, sqlx::any::AnyArguments>;

pub(crate) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

pub(crate) trait Columns {
    fn number(&self, column: &str) -> sqlx::Result<u64>;
    fn time(&self, column: &str) -> sqlx::Result<Timestamp>;
    fn optional_time(&self, column: &str) -> sqlx::Result<Option<Timestamp>>;
}

impl Columns for AnyRow {
    fn number(&self, column: &str) -> sqlx::Result<u64> {
        self.try_get::<i64, _>(column)?.try_into().map_err(sqlx::Error::decode)
    }

    fn time(&self, column: &str) -> sqlx::Result<Timestamp> {
        timestamp(self.try_get(column)?)
    }

    fn optional_time(&self, column: &str) -> sqlx::Result<Option<Timestamp>> {
        self.try_get::<Option<i64>, _>(column)?.map(timestamp).transpose()
    }
}

fn timestamp(micros: i64) -> sqlx::Result<Timestamp> {
    Timestamp::from_microsecond(micros).map_err(sqlx::Error::decode)
}
