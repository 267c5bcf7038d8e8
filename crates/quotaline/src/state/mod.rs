//! Keeps long counters across a restart of a server that has no Valkey.

mod directory;
mod format;

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, panic};

use anyhow::Context;
use quotaline_engine::{Engine, SavedCounter};
use tracing::{error, info, warn};

use self::directory::Directory;
pub use self::directory::{lock, usual_path};
use crate::config::StateDir;

const SAVE_INTERVAL: Duration = Duration::from_secs(2);
/// The saver rests at least this many times as long as a save took, so that millions of counters or a
/// slow disk cost a tenth of one core at most.
const REST_FACTOR: u32 = 10;

/// Saves an engine's counters from a thread of its own.
pub struct Saver {
    stop: Sender<()>,
    thread: JoinHandle<anyhow::Result<()>>,
}

impl Saver {
    /// Restores what was saved and starts saving. `None` if counters will not be saved.
    pub fn start(state_dir: &StateDir, engine: &Engine) -> anyhow::Result<Option<Self>> {
        match state_dir {
            StateDir::Off => {
                info!("Counting in this process; nothing is saved");
                Ok(None)
            }
            StateDir::Given(path) => Self::start_in(path, engine).map(Some),
            StateDir::Usual => {
                let path = usual_path().context("there is no usual state directory");
                let started = path.and_then(|path| Self::start_in(&path, engine));
                if let Err(error) = &started {
                    warn!(
                        "Counters are not saved, so a restart will reset them: {error:#}. \
                         Give --state-dir a directory that this server alone writes, or `off`"
                    );
                }
                Ok(started.ok())
            }
        }
    }

    fn start_in(path: &Path, engine: &Engine) -> anyhow::Result<Self> {
        let directory = Directory::claim(path)
            .and_then(|directory| restore(&directory, engine).map(|()| directory))
            .with_context(|| format!("cannot use the state directory {}", path.display()))?;
        let saving = Saving { directory, saved_changes: engine.durable_changes(), engine: engine.clone() };
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().name("saver".into()).spawn(move || saving.run(&stopped))?;
        Ok(Self { stop, thread })
    }

    /// Saves once more, and waits for that.
    pub fn finish(self) -> anyhow::Result<()> {
        drop(self.stop);
        self.thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    }
}

fn restore(directory: &Directory, engine: &Engine) -> io::Result<()> {
    let path = directory.counters_path();
    let counters = match directory.read_counters()?.map(|file| format::read(&file, SavedCounter::decode)) {
        None => Vec::new(),
        Some(Ok(counters)) => counters,
        Some(Err(cause)) => {
            let aside = directory.set_counters_aside()?;
            error!(
                "Counters start from zero, because {} cannot be read: {cause}. It is kept as {}",
                path.display(),
                aside.display()
            );
            Vec::new()
        }
    };
    let restored = counters.len();
    for counter in counters {
        engine.restore(counter);
    }
    info!(restored, "Counting in this process; limits of an hour or longer are saved in {}", path.display());
    Ok(())
}

struct Saving {
    directory: Directory,
    engine: Engine,
    saved_changes: u64,
}

impl Saving {
    fn run(mut self, stopped: &Receiver<()>) -> anyhow::Result<()> {
        let (mut rest, mut failing) = (SAVE_INTERVAL, false);
        while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
            let began = Instant::now();
            let result = self.save_if_changed();
            match &result {
                Err(error) if !failing => error!("{error:#}. Limits still hold, and saving will be retried"),
                Ok(()) if failing => info!("Counters are being saved again"),
                _ => {}
            }
            failing = result.is_err();
            rest = SAVE_INTERVAL.max(began.elapsed() * REST_FACTOR);
        }
        self.save_if_changed()
    }

    fn save_if_changed(&mut self) -> anyhow::Result<()> {
        // Read first, so that a change made during the save leads to another.
        let changes = self.engine.durable_changes();
        if changes != self.saved_changes {
            self.directory
                .replace_counters(|file| {
                    format::write(file, self.engine.durable_counters(), SavedCounter::encode)
                })
                .with_context(|| {
                    format!("cannot save counters in {}", self.directory.counters_path().display())
                })?;
            self.saved_changes = changes;
        }
        Ok(())
    }
}
