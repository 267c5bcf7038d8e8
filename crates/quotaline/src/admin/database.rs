//! The database, and whether it can be reached.

use parking_lot::Mutex;
use prometheus::{IntGauge, Registry};
use quotaline_records::{Error, Records};
use tonic::Status;
use tracing::{error, info};

pub struct Database {
    pub records: Records,
    state: Mutex<State>,
    up: IntGauge,
}

#[derive(Clone, PartialEq, Eq)]
enum State {
    Untried,
    Up,
    Down(String),
}

impl Database {
    pub fn new(records: Records, registry: &Registry) -> prometheus::Result<Self> {
        let up = IntGauge::new("quotaline_database_up", "1 while the database of records can be read")?;
        registry.register(Box::new(up.clone()))?;
        Ok(Self { records, state: Mutex::new(State::Untried), up })
    }

    /// Why it cannot be read.
    pub fn problem(&self) -> Option<String> {
        match &*self.state.lock() {
            State::Untried => Some("it has not answered yet".into()),
            State::Up => None,
            State::Down(cause) => Some(cause.clone()),
        }
    }

    /// Runs `work` on [`Self::records`]. While the database is down, this fails at once and with the cause.
    pub async fn run<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        if self.problem().is_some() {
            self.records.prepare().await?;
        }
        work.await
    }

    /// Takes the outcome of the regular poll, and logs each change of it once.
    pub fn report(&self, error: Option<&Error>) {
        let state = error.map_or(State::Up, |error| State::Down(error.to_string()));
        self.up.set(error.is_none().into());
        match (std::mem::replace(&mut *self.state.lock(), state.clone()), &state) {
            (State::Down(_), State::Up) => info!("The database can be read again"),
            (before, State::Down(cause)) if before != state => {
                error!("The database cannot be read: {cause}. The last policies stay in force");
            }
            _ => {}
        }
    }
}

pub fn unavailable(error: Error) -> Status {
    Status::unavailable(format!("the database failed: {error}"))
}
