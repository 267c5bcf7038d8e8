//! Each scenario runs on SQLite and on a real PostgreSQL.

/// Makes two tests of each `async fn(&Place)`.
macro_rules! on_both {
    ($($scenario:ident),+) => {$(
        mod $scenario {
            #[tokio::test]
            async fn on_sqlite() {
                super::$scenario(&crate::Place::sqlite()).await;
            }

            #[tokio::test]
            async fn on_postgres() {
                super::$scenario(&crate::Place::Postgres(quotaline_testing::Postgres::start().into())).await;
            }
        }
    )+};
}

mod changes;
mod releases;
mod violations;

use jiff::Timestamp;
use quotaline_records::{Author, Denials, Draft, Records, StoredPolicy, ViolationKey};
use quotaline_testing::Postgres;
use tempfile::TempDir;

enum Place {
    Sqlite(TempDir),
    Postgres(Box<Postgres>),
}

impl Place {
    fn sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    /// As one more replica would.
    async fn open(&self) -> Records {
        let records = match self {
            Self::Sqlite(folder) => Records::sqlite(&folder.path().join("odd name?#%41.db")),
            Self::Postgres(postgres) => Records::postgres(&postgres.url()),
        };
        let records = records.unwrap();
        records.prepare().await.unwrap();
        records
    }
}

/// Seconds after a whole minute of 2027.
fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

fn author() -> Author {
    Author { actor: "support".into(), on_behalf_of: "the 'on call'".into(), reason: "ticket 7; ü".into() }
}

fn draft(name: &str, text: &str, expires_at: Option<i64>) -> Draft {
    Draft { domain: "api".into(), name: name.into(), text: text.into(), expires_at: expires_at.map(at) }
}

async fn put(records: &Records, now: i64, draft: Draft) -> StoredPolicy {
    let mut change = records.change(|| at(now)).await.unwrap();
    let stored = change.put(draft, &author()).await.unwrap();
    change.commit().await.unwrap();
    stored
}

fn violation(now: i64, tenant: &str, endpoint: &str, count: u64) -> (ViolationKey, Denials) {
    let [domain, tenant, endpoint, policy] = ["api", tenant, endpoint, "default"].map(String::from);
    let key = ViolationKey { minute: ViolationKey::minute_of(at(now)), domain, tenant, endpoint, policy };
    let period = std::time::Duration::from_secs(60);
    (key, Denials { count, rate: 0.5, period, used: 1 << 40, first_at: at(now), last_at: at(now) })
}
