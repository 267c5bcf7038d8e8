//! Where the settings say that records go.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use prometheus::Registry;
use quotaline_records::Records;
use tracing::{info, warn};
use url::Url;

use super::database::Database;
use crate::config::{DatabaseUrl, Settings, StateDir};
use crate::state;

pub struct Storage {
    pub database: Arc<Database>,
    /// Of the policies in PostgreSQL, for a start while that is down.
    pub copy: Option<Records>,
    /// Two unrelated servers with one state directory must not take each other's policies.
    pub lock: Option<File>,
}

impl Storage {
    /// The inner error says why the server has to run without records.
    pub fn open(settings: &Settings, registry: &Registry) -> Result<Result<Self, String>> {
        let (records, copy, lock) = match &settings.admin.database {
            None => match claim(&settings.state_dir) {
                Ok((directory, lock)) => (sqlite(directory.join("records.db"))?, None, Some(lock)),
                Err(error) => return Ok(Err(without_records(&settings.state_dir, &error))),
            },
            Some(DatabaseUrl::Sqlite(path)) => (sqlite(path.clone())?, None, None),
            Some(DatabaseUrl::Postgres(url)) => {
                let records = Records::postgres(url.expose()).context("cannot use the database's URL")?;
                let (copy, lock) = open_copy(&settings.state_dir, &place(url.expose())?)?.unzip();
                (records, copy, lock)
            }
        };
        Ok(Ok(Self { database: Arc::new(Database::new(records, registry)?), copy, lock }))
    }
}

fn sqlite(path: PathBuf) -> Result<Records> {
    info!("Records are kept in {}", path.display());
    Ok(Records::sqlite(&path)?)
}

fn without_records(state_dir: &StateDir, cause: &anyhow::Error) -> String {
    let message = format!(
        "this server keeps no records, so it has no run-time policies, audit trail or violations: \
         {cause:#}. Give it --database, or a --state-dir of its own"
    );
    if *state_dir == StateDir::Off {
        info!("Note that {message}")
    } else {
        warn!("Note that {message}")
    }
    message
}

fn open_copy(state_dir: &StateDir, place: &str) -> Result<Option<(Records, File)>> {
    info!("Records are kept in {place}");
    match claim(state_dir) {
        Ok((directory, lock)) => {
            // Named for its database, so that a server which is given another does not take it for that one's.
            let name = format!("policies-{}.db", &blake3::hash(place.as_bytes()).to_hex()[..16]);
            Ok(Some((Records::sqlite(&directory.join(name))?, lock)))
        }
        Err(error) => {
            warn!(
                "No copy of the run-time policies is kept, so this replica will not be ready if it starts \
                 while the database is down: {error:#}"
            );
            Ok(None)
        }
    }
}

/// The URL without any secret.
fn place(url: &str) -> Result<String> {
    let url = Url::parse(url)?;
    let mut place = format!("postgres://{}", &url[url::Position::BeforeHost..url::Position::AfterPath]);
    let located =
        url.query_pairs().filter(|(key, _)| ["host", "hostaddr", "port", "dbname"].contains(&&**key));
    located.for_each(|(key, value)| place += &format!(" {key}={value}"));
    Ok(place)
}

fn claim(state_dir: &StateDir) -> Result<(PathBuf, File)> {
    let path = match state_dir {
        StateDir::Off => bail!("the state directory is off"),
        StateDir::Given(path) => path.clone(),
        StateDir::Usual => state::usual_path().context("there is no usual state directory")?,
    };
    let lock = state::lock(&path, "records.lock");
    let lock = lock.with_context(|| format!("cannot use the state directory {}", path.display()))?;
    Ok((path, lock))
}
