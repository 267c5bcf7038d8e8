//! `tests/fixtures` has a database from each version of the tables. None of them is ever replaced. The one
//! that this release makes is left in Cargo's `target/tmp`, from where a new version's is taken.

use std::fs;
use std::path::Path;
use std::time::Duration;

use quotaline_records::{AlertRule, AuditFilter, Error, Records, ViolationFilter};
use tempfile::TempDir;

use crate::{at, draft, put, violation};

const RULE: AlertRule = AlertRule { threshold: 5, window: Duration::from_secs(3600) };

async fn open(path: &Path) -> Result<Records, Error> {
    let records = Records::sqlite(path)?;
    records.prepare().await.map(|()| records)
}

async fn fill(records: &Records) {
    let text = |rate| format!("domain = \"api\"\nname = \"acme\"\nlimits = [\"{rate}/m\"]\n");
    put(records, 0, draft("acme", &text(150), None)).await;
    put(records, 1, draft("acme", &text(300), Some(3600))).await;
    records.add_violations(&[violation(2, "acme", "/a", 7)]).await.unwrap();
    records.raise_alerts(RULE, true, at(3)).await.unwrap();
}

/// All that it holds, after one more change.
async fn contents(records: &Records) -> String {
    put(records, 4, draft("later", "text", None)).await;
    format!(
        "{:#?}",
        (
            records.news(None).await.unwrap(),
            records.audit(&AuditFilter::default(), 10).await.unwrap(),
            records.violations(&ViolationFilter::default(), 10).await.unwrap(),
            records.claim_delivery(at(5), at(6)).await.unwrap().unwrap(),
        )
    )
}

#[tokio::test]
async fn opens_the_file_of_every_release() {
    let (folder, current) =
        (TempDir::new().unwrap(), Path::new(env!("CARGO_TARGET_TMPDIR")).join("records.db"));
    let copied = async |path: &Path| {
        let copy = folder.path().join(path.file_name().unwrap());
        fs::copy(path, &copy).unwrap();
        contents(&open(&copy).await.unwrap()).await
    };
    let fresh = open(&folder.path().join("fresh.db")).await.unwrap();
    fill(&fresh).await;
    fresh.close().await;
    fs::copy(folder.path().join("fresh.db"), &current).unwrap();

    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    assert_eq!(copied(&fixtures.join("records-v1.db")).await, copied(&current).await);
}

#[tokio::test]
async fn leaves_alone_a_later_releases_file_and_one_that_is_no_database() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("records.db");
    open(&path).await.unwrap().close().await;
    let pool = sqlx::SqlitePool::connect(&format!("sqlite:{}", path.display())).await.unwrap();
    let later = "INSERT INTO quotaline_migrations (version, description, success, checksum, execution_time)
        VALUES (999, 'later', TRUE, x'00', 0)";
    sqlx::query(later).execute(&pool).await.unwrap();
    assert!(matches!(open(&path).await, Err(Error::TooNew(999))));

    let (other, notes) = (folder.path().join("notes.txt"), "not a database\n".repeat(100));
    fs::write(&other, &notes).unwrap();
    assert!(open(&other).await.is_err_and(|error| error.to_string().contains("not a database")));
    assert_eq!(fs::read_to_string(other).unwrap(), notes);
}
