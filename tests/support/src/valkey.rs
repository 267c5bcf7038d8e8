use std::process::Command;

use redis::{FromRedisValue, RedisResult};
use tempfile::TempDir;

use crate::{PATIENCE, Port, Process, Signal};

/// A Valkey server that keeps nothing on disk unless its arguments say so.
#[derive(Debug)]
pub struct Valkey {
    process: Process,
    port: Port,
    _directory: TempDir,
}

impl Valkey {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts with further arguments, such as `["--maxmemory", "2mb"]`. They beat ours.
    pub fn start_with(arguments: &[&str]) -> Self {
        Self::start_program("valkey-server", arguments)
    }

    /// Starts another server with Valkey's command line, such as `redis7-server`.
    ///
    /// Leading arguments that are not options go first, as a configuration file must. The server runs in a
    /// temporary directory of its own.
    pub fn start_program(program: &str, arguments: &[&str]) -> Self {
        let (port, directory) = (Port::reserve(), TempDir::new().expect("a temporary directory"));
        let (file, options) =
            arguments.split_at(arguments.iter().take_while(|a| !a.starts_with("--")).count());
        let mut command = Command::new(program);
        command.current_dir(&directory).args(file);
        command.args(["--bind", "127.0.0.1", "--port", &port.number().to_string()]);
        if !options.contains(&"--sentinel") {
            command.args(["--save", ""]);
        }
        command.args(options);
        let mut valkey = Self { process: Process::spawn(command), port, _directory: directory };
        valkey.process.wait_until_listening(&valkey.port);
        valkey
    }

    pub fn port(&self) -> &Port {
        &self.port
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.port)
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Kills the server. Its port refuses connections until [`Self::restart`].
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Kills the server if it runs, and starts it again on the same port.
    pub fn restart(&mut self) {
        self.process.respawn();
        self.process.wait_until_listening(&self.port);
    }

    /// Freezes the server with its sockets open.
    pub fn pause(&self) {
        self.process.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.process.signal(Signal::SIGCONT);
    }

    /// Runs one command, such as `["SCRIPT", "FLUSH"]`, on a new connection.
    #[track_caller]
    pub fn run<T: FromRedisValue>(&self, words: &[&str]) -> T {
        match self.try_run(words) {
            Ok(reply) => reply,
            Err(error) => panic!("{words:?} failed: {error}"),
        }
    }

    pub fn try_run<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection_with_timeout(PATIENCE)?;
        connection.set_read_timeout(Some(PATIENCE))?;
        redis::Cmd::new().arg(words).query(&mut connection)
    }

    /// A number from `INFO`, such as `total_commands_processed` or `used_memory`.
    #[track_caller]
    pub fn info(&self, field: &str) -> u64 {
        let info: redis::InfoDict = self.run(&["INFO"]);
        info.get(field).unwrap_or_else(|| panic!("INFO has no number {field}"))
    }
}
