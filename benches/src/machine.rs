//! Cores, CPU time and memory, as Linux offers them.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use quotaline_testing::Process;

/// The unit of CPU time in /proc.
const TICK: Duration = Duration::from_millis(10);

const THIS_THREAD: Pid = Pid::from_raw(0);

/// One core for the server, and one for the load and Valkey.
pub struct Cores {
    server: usize,
    load: usize,
}

impl Cores {
    /// Takes the first two cores that we may use, and moves this thread and its future children to the load's.
    pub fn claim() -> anyhow::Result<Self> {
        let allowed = sched_getaffinity(THIS_THREAD)?;
        let mut cores = (0..CpuSet::count()).filter(|&core| allowed.is_set(core) == Ok(true));
        let (Some(server), Some(load)) = (cores.next(), cores.next()) else {
            bail!("the benchmark needs two cores");
        };
        move_to(load)?;
        Ok(Self { server, load })
    }

    /// The server inherits its core, so it sizes itself for one from the start.
    pub fn spawn_server(&self, command: Command) -> anyhow::Result<Process> {
        move_to(self.server)?;
        let process = Process::spawn(command);
        move_to(self.load)?;
        Ok(process)
    }
}

fn move_to(core: usize) -> nix::Result<()> {
    let mut set = CpuSet::new();
    set.set(core)?;
    sched_setaffinity(THIS_THREAD, &set)
}

/// User and system time of all threads.
pub fn cpu_time(process: &Process) -> anyhow::Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id()))?;
    // utime and stime are the 12th and 13th fields after the program's name, which may hold spaces.
    let (_, fields) = stat.rsplit_once(") ").context("no name in /proc/PID/stat")?;
    let ticks: Result<u32, _> = fields.split(' ').skip(11).take(2).map(str::parse::<u32>).sum();
    Ok(TICK * ticks?)
}

pub fn resident_bytes(process: &Process) -> anyhow::Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("the server has ended")?;
    Ok(size.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
}
