use std::ffi::OsStr;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::{Port, wait_for};

const LOG_LINES_SHOWN: usize = 60;

/// A command that none of the developer's own `QUOTALINE_` variables reach.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"QUOTALINE_") {
            command.env_remove(name);
        }
    }
    command
}

/// A child process whose output goes to a log of its own.
#[derive(Debug)]
pub struct Process {
    command: Command,
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let log = tempfile::Builder::new().append(true).tempfile().expect("a log file");
        let output = || log.as_file().try_clone().expect("a handle to the log file");
        command.stdin(Stdio::null()).stdout(output()).stderr(output());
        Self { child: start(&mut command), command, log }
    }

    /// Kills the process if it still runs, and runs the same command again. The log carries on.
    pub fn respawn(&mut self) {
        self.kill();
        self.child = start(&mut self.command);
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_raw(self.id().try_into().expect("a process id"));
        kill(pid, signal).expect("the process takes signals");
    }

    /// Sends SIGKILL and waits until the process is gone.
    pub fn kill(&mut self) {
        // Either call can fail only if the process is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the state of the process")
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.exit_status())
    }

    /// Like [`wait_for`], but fails at once if the process exits.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut is_done: impl FnMut() -> bool) {
        let exited = wait_for(what, || if is_done() { Some(None) } else { self.exit_status().map(Some) });
        if let Some(status) = exited {
            panic!("{:?} ended ({status}) while we waited for {what}", self.command.get_program());
        }
    }

    #[track_caller]
    pub fn wait_until_listening(&mut self, port: &Port) {
        self.wait_until(&format!("a listener on {port}"), || port.is_listening());
    }

    /// Waits for a line of the log that holds `text`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        let line = || self.logs().lines().find(|line| line.contains(text)).map(str::to_owned);
        wait_for(&format!("{text:?} in the log"), line)
    }

    /// All that the process has written to standard output and standard error.
    pub fn logs(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }
}

fn start(command: &mut Command) -> Child {
    command.spawn().unwrap_or_else(|error| {
        panic!("cannot run {:?}: {error}; scripts/test installs what tests need", command.get_program())
    })
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<&str> = logs.lines().collect();
            let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- log of {:?} (process {}) ---\n{last}", self.command.get_program(), self.id());
        }
    }
}
