//! The state directory, which one process at a time may use.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

const COUNTERS: &str = "counters";
const DRAFT: &str = "counters.new";
const LOCK: &str = "lock";

pub struct Directory {
    path: PathBuf,
    /// The system releases the lock however the process ends, so none is ever stale.
    _lock: File,
}

pub fn usual_path() -> io::Result<PathBuf> {
    let platform = choose_native_strategy().map_err(io::Error::other)?;
    Ok(platform.state_dir().unwrap_or_else(|| platform.data_dir()).join("quotaline"))
}

/// Creates the directory if need be, and locks the file `name` in it for as long as that stays open.
pub fn lock(path: &Path, name: &str) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
        _ => error,
    })?;
    let lock = File::options().create(true).append(true).open(path.join(name))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => io::Error::other("another Quotaline process is using it"),
        TryLockError::Error(error) => error,
    })?;
    Ok(lock)
}

impl Directory {
    /// Locks the directory, and makes sure that it can be written.
    pub fn claim(path: &Path) -> io::Result<Self> {
        let lock = lock(path, LOCK)?;
        File::create(path.join(DRAFT))?;
        fs::remove_file(path.join(DRAFT))?;
        Ok(Self { path: path.into(), _lock: lock })
    }

    pub fn counters_path(&self) -> PathBuf {
        self.path.join(COUNTERS)
    }

    pub fn read_counters(&self) -> io::Result<Option<Vec<u8>>> {
        match fs::read(self.counters_path()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        }
    }

    /// After a crash at any point, the file is wholly the old one or wholly the new.
    pub fn replace_counters(&self, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
        let draft = self.path.join(DRAFT);
        let mut file = File::create(&draft)?;
        if let Err(error) = write(&mut file).and_then(|()| file.sync_all()) {
            // The disk may be full, and the draft is of no use.
            let _ = fs::remove_file(&draft);
            return Err(error);
        }
        fs::rename(&draft, self.counters_path())?;
        File::open(&self.path)?.sync_all()
    }

    /// Gives the counters' file a name that nothing has, and returns it.
    pub fn set_counters_aside(&self) -> io::Result<PathBuf> {
        let mut number = 1;
        loop {
            let aside = self.path.join(format!("{COUNTERS}.unreadable-{number}"));
            if !aside.try_exists()? {
                fs::rename(self.counters_path(), &aside)?;
                return Ok(aside);
            }
            number += 1;
        }
    }
}
