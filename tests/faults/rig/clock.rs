use std::fs;

use tempfile::TempDir;

use crate::common::{Replica, Valkey, command};

/// A wall clock for other processes, which libfaketime sets off from the real one.
pub struct FakeClock {
    directory: TempDir,
    library: String,
}

impl FakeClock {
    pub fn ahead_by(seconds: i64) -> Self {
        // Only the wrapper knows where its library is.
        let output = command("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
        let output = output.expect("faketime runs; scripts/test installs what tests need");
        let library = String::from_utf8_lossy(&output.stdout).trim().to_owned();
        let clock = Self { directory: TempDir::new().expect("a temporary directory"), library };
        clock.set_ahead_by(seconds);
        clock
    }

    /// Steps the clock of the running processes.
    pub fn set_ahead_by(&self, seconds: i64) {
        let [draft, file] = ["draft", "offset"].map(|name| self.directory.path().join(name));
        fs::write(&draft, format!("{seconds:+}\n")).and_then(|()| fs::rename(draft, file)).expect("a file");
    }

    fn variables(&self) -> [(&'static str, String); 5] {
        [
            ("LD_PRELOAD", self.library.clone()),
            ("FAKETIME_TIMESTAMP_FILE", self.directory.path().join("offset").display().to_string()),
            ("FAKETIME_NO_CACHE", "1".into()),
            // Version 0.9.9 renamed it.
            ("DONT_FAKE_MONOTONIC", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }

    pub fn replica(&self, config: &str) -> Replica {
        let variables = self.variables().into_iter();
        variables.fold(Replica::with(config), |replica, (name, value)| replica.env(name, value)).start()
    }

    pub fn valkey(&self) -> Valkey {
        let variables = self.variables().map(|(name, value)| format!("{name}={value}"));
        let words: Vec<&str> = variables.iter().map(String::as_str).chain([super::VALKEY]).collect();
        Valkey::start_program("env", &words)
    }
}
