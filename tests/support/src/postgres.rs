use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Port, Process, Signal};

/// The user `nobody`, for PostgreSQL refuses to run as root.
const NOBODY: u32 = 65_534;
const READY: &str = "database system is ready to accept connections";

/// A PostgreSQL server with an empty database, which asks for [`Self::PASSWORD`].
#[derive(Debug)]
pub struct Postgres {
    process: Process,
    port: Port,
    _directory: TempDir,
}

impl Postgres {
    pub const PASSWORD: &str = "hunter2-of-postgres";

    pub fn start() -> Self {
        let (port, directory) = (Port::reserve(), TempDir::new().expect("a temporary directory"));
        let is_root = directory.path().metadata().expect("the directory's owner").uid() == 0;
        let mut programs = programs();
        fs::write(directory.path().join("password"), Self::PASSWORD).expect("a password file");
        if is_root {
            programs = within_reach(programs, directory.path());
            for path in [directory.path(), &directory.path().join("password")] {
                chown(path, Some(NOBODY), Some(NOBODY)).expect("a directory for nobody");
            }
        }
        let command = |program: &str, arguments: &str| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(&directory).args(arguments.split(' ')).env("TZ", "GMT");
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        let setup = "-D data -U quotaline --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync";
        let output = command("initdb", setup).output().expect("initdb runs");
        assert!(output.status.success(), "initdb failed: {}", String::from_utf8_lossy(&output.stderr));
        // Without fsync a commit still survives the end of the process, which is all that a test can do.
        let options = "-c unix_socket_directories= -c fsync=off -c shared_buffers=16MB";
        let server = command("postgres", &format!("-D data -h 127.0.0.1 -p {} {options}", port.number()));
        let mut postgres = Self { process: Process::spawn(server), port, _directory: directory };
        postgres.wait_until_ready(1);
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://quotaline:{}@{}/postgres", Self::PASSWORD, self.port)
    }

    /// Ends the server as a crash would. Its port refuses connections until [`Self::restart`].
    pub fn kill(&mut self) {
        // Unlike SIGKILL, this takes its child processes and its shared memory with it.
        if self.process.exit_status().is_none() {
            self.process.signal(Signal::SIGQUIT);
            self.process.wait_for_exit();
        }
    }

    /// Kills the server if it runs, and starts it again with the same port and data.
    pub fn restart(&mut self) {
        self.kill();
        let starts = self.process.logs().matches(READY).count();
        self.process.respawn();
        self.wait_until_ready(starts + 1);
    }

    fn wait_until_ready(&mut self, times: usize) {
        crate::wait_for("PostgreSQL to be ready", || {
            assert!(self.process.exit_status().is_none(), "PostgreSQL ended");
            (self.process.logs().matches(READY).count() >= times).then_some(())
        });
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The folder of the `postgres` on PATH, where `initdb` is too.
fn programs() -> PathBuf {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).find_map(|folder| folder.join("postgres").canonicalize().ok());
    let found = found.expect("no postgres on PATH; scripts/test installs what tests need");
    found.parent().expect("a folder").into()
}

/// An installation under a private home, such as `/root`, is copied to where `nobody` can run it.
fn within_reach(programs: PathBuf, directory: &Path) -> PathBuf {
    let is_open = |folder: &Path| folder.metadata().is_ok_and(|it| it.mode() & 0o001 != 0);
    if programs.ancestors().all(is_open) {
        return programs;
    }
    let copy = directory.join("installation");
    let copied = Command::new("cp").arg("-a").arg(programs.join("../.")).arg(&copy).status();
    assert!(copied.is_ok_and(|status| status.success()), "cannot copy {}", programs.display());
    copy.join("bin")
}
