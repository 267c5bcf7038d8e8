use tempfile::TempDir;

use super::{VALKEY, wait_for_copy};
use crate::common::{Port, Valkey, wait_for};

/// A primary, and a server that replicates it.
pub struct Pair {
    pub primary: Valkey,
    pub standby: Valkey,
}

impl Pair {
    pub fn start(program: &str) -> Self {
        let [primary, standby] =
            [(); 2].map(|()| Valkey::start_program(program, &["--repl-diskless-sync-delay", "0"]));
        standby.run::<()>(&["REPLICAOF", "127.0.0.1", &primary.port().number().to_string()]);
        wait_for_copy(&primary, &standby);
        Self { primary, standby }
    }
}

/// It takes nobody for dead until it is told to, so a busy machine causes no failover.
pub struct Sentinel {
    pub server: Valkey,
    _directory: TempDir,
}

impl Sentinel {
    pub const MASTER: &str = "limits";

    pub fn watching(primary: &Port) -> Self {
        Self::start(VALKEY, primary, 1, &[])
    }

    pub fn start(program: &str, primary: &Port, quorum: usize, arguments: &[&str]) -> Self {
        let directory = TempDir::new().unwrap();
        let (file, master) = (directory.path().join("sentinel.conf"), Self::MASTER);
        let text = format!(
            "sentinel monitor {master} 127.0.0.1 {} {quorum}\n\
             sentinel down-after-milliseconds {master} 120000\n\
             sentinel failover-timeout {master} 3000\n",
            primary.number()
        );
        std::fs::write(&file, text).unwrap();
        let arguments = [&[file.to_str().unwrap(), "--sentinel"], arguments].concat();
        Self { server: Valkey::start_program(program, &arguments), _directory: directory }
    }

    /// The rest of a `[valkey]` table whose URL names a sentinel.
    pub fn settings<'a>(others: impl IntoIterator<Item = &'a Self>) -> String {
        let nodes: Vec<String> = others.into_iter().map(|it| it.server.port().to_string()).collect();
        format!("mode = 'sentinel'\nsentinel_master = '{}'\nnodes = {nodes:?}\n", Self::MASTER)
    }

    /// Waits until a field of `SENTINEL MASTER` has this value.
    pub fn wait_until(&self, field: &str, value: impl ToString) {
        wait_for(&format!("the sentinel's {field}"), || {
            let fields: std::collections::HashMap<String, String> =
                self.server.run(&["SENTINEL", "MASTER", Self::MASTER]);
            (fields[field] == value.to_string()).then_some(())
        });
    }

    pub fn lose_patience(&self) {
        self.server.run::<()>(&["SENTINEL", "SET", Self::MASTER, "down-after-milliseconds", "1000"]);
    }

    /// Orders a failover while the primary is well.
    pub fn fail_over(&self) {
        wait_for("a standby that is fit", || {
            self.server.try_run::<()>(&["SENTINEL", "FAILOVER", Self::MASTER]).ok()
        });
    }
}
