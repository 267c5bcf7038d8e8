//! Run-time control: the admin port, its records, and the tasks that keep them.
//!
//! A decision never reaches into this module. Policies get to the limiter by way of [`policies`], and what
//! is known of decisions comes from [`Traffic`].

mod access;
mod alerts;
mod console;
mod convert;
mod counters;
mod database;
mod history;
mod policies;
mod port;
mod selection;
mod storage;
mod usage;
mod violations;
mod webhook;

use std::io::{self, ErrorKind};
use std::sync::Arc;

use anyhow::Result;
use quotaline_engine::Engine;
use quotaline_proto::v1::{GetAccessRequest, GetAccessResponse};
use quotaline_records::Kind;
use tokio::time::Instant;
use tonic::Status;
use tracing::warn;

use self::access::{Access, Caller};
pub use self::convert::timestamp;
use self::database::Database;
use self::policies::Policies;
pub use self::policies::SOURCE_NAME;
use self::port::Port;
use self::storage::Storage;
use self::violations::Violations;
use crate::config::{AdminAddress, Settings};
use crate::limiter::Limiter;
use crate::server::Server;
use crate::traffic::Traffic;

const UNSHARED: &str = "this replica shares its counters through Valkey but keeps its records in an SQLite \
    file, so a change would reach no other replica. Give every replica `--database postgres://...`. If this \
    is the only one, or all open the same file, set `database.shared = true`";

/// What the admin calls work on.
struct Admin {
    limiter: Arc<Limiter>,
    engine: Engine,
    traffic: Arc<Traffic>,
    /// Or why there are none.
    records: Result<Kept, String>,
    start: console::Start,
}

/// All that needs a database.
struct Kept {
    database: Arc<Database>,
    policies: Arc<Policies>,
    violations: Arc<Violations>,
    /// Whether all replicas that share counters share this database too.
    reaches_all: bool,
}

/// Puts the run-time policies in force, if they can be had soon, and adds the admin port to `server`.
pub async fn start(server: &mut Server, settings: &Settings) -> Result<()> {
    let (limiter, engine) = (Arc::clone(server.limiter()), server.engine().clone());
    let traffic = Arc::clone(
        limiter.snapshot().metrics().traffic.get_or_init(|| Arc::new(Traffic::new(Instant::now()))),
    );
    let records = match Storage::open(settings, server.registry())? {
        Ok(storage) => Ok(Kept::start(server, settings, storage, &traffic).await?),
        Err(cause) => Err(cause),
    };
    tokio::spawn(usage::keep_tallies(Arc::clone(&traffic)));

    let address = match &settings.admin.address {
        AdminAddress::Off => return Ok(()),
        AdminAddress::Usual => AdminAddress::usual(),
        AdminAddress::Given(address) => address.clone(),
    };
    let admin = Arc::new(Admin { limiter, engine, traffic, records, start: console::Start::now() });
    let port = Port::new(admin, Access::new(&settings.admin.tokens, &address))?;
    match server.add_port("admin", &address, settings.tls.admin.as_ref(), port) {
        Err(error) if settings.admin.address == AdminAddress::Usual && is_taken(&error) => {
            warn!("This server has no admin port, as {address} is taken. Give --admin another, or `off`");
            Ok(())
        }
        outcome => outcome,
    }
}

fn is_taken(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::AddrInUse)
}

impl Kept {
    async fn start(
        server: &mut Server,
        settings: &Settings,
        storage: Storage,
        traffic: &Arc<Traffic>,
    ) -> Result<Self> {
        let database = Arc::clone(&storage.database);
        let policies = Policies::start(server, storage).await?;
        let violations = Arc::new(Violations::new(Arc::clone(traffic), Arc::clone(&database)));
        server.add_task(|stop| Arc::clone(&violations).keep(stop));
        alerts::start(&settings.admin, &database, &violations)?;
        let reaches_all = settings.valkey.is_none()
            || settings.admin.database_is_shared
            || database.records.kind() == Kind::Postgres;
        Ok(Self { database, policies, violations, reaches_all })
    }
}

impl Admin {
    fn kept(&self) -> Result<&Kept, Status> {
        self.records.as_ref().map_err(Status::failed_precondition)
    }

    /// Or why this replica takes no policy.
    fn writable_policies(&self) -> Result<&Policies, Status> {
        let kept = self.kept()?;
        if kept.reaches_all { Ok(&kept.policies) } else { Err(Status::failed_precondition(UNSHARED)) }
    }
}

async fn get_access(admin: &Admin, caller: Caller, _: GetAccessRequest) -> Result<GetAccessResponse, Status> {
    let database = admin.records.as_ref().ok().map(|kept| &kept.database);
    let kind = match database.map(|database| database.records.kind()) {
        Some(Kind::Sqlite) => "sqlite",
        Some(Kind::Postgres) => "postgresql",
        None => "none",
    };
    Ok(GetAccessResponse {
        name: caller.name,
        role: caller.role.name().into(),
        database: kind.into(),
        database_problem: database.and_then(|database| database.problem()).unwrap_or_default(),
        read_only_reason: admin.writable_policies().err().map(|it| it.message().into()).unwrap_or_default(),
    })
}

/// Runs what may take long off the threads that serve calls.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(output) => output,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and takes this task with it.
        Err(_) => std::future::pending().await,
    }
}
