//! The threads that serve connections.
//!
//! Each has a scheduler of its own, and a connection stays on one with all its calls. A work-stealing
//! scheduler makes a connection's calls fight over its lock and write each reply by itself, which about
//! doubles the cost of a call.

use std::sync::Arc;
use std::{io, thread};

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

/// The further threads end when the last clone is dropped.
#[derive(Clone)]
pub struct Workers {
    /// Each connection holds a clone of its worker's handle, so the count of clones is the worker's load.
    handles: Arc<[Arc<Handle>]>,
    _stop: Arc<DropGuard>,
}

impl Workers {
    /// The calling thread is the first of the `count`.
    pub fn start(count: usize) -> io::Result<Self> {
        let stop = CancellationToken::new();
        let guard = Arc::new(stop.clone().drop_guard());
        let mut handles = vec![Arc::new(Handle::current())];
        for number in 1..count {
            let (runtime, stop) = (Builder::new_current_thread().enable_all().build()?, stop.clone());
            handles.push(Arc::new(runtime.handle().clone()));
            thread::Builder::new()
                .name(format!("worker-{number}"))
                .spawn(move || runtime.block_on(stop.cancelled()))?;
        }
        Ok(Self { handles: handles.into(), _stop: guard })
    }

    /// The same threads with loads of their own, so that one port's idle connections do not crowd
    /// another's busy ones together.
    pub fn for_one_port(&self) -> Self {
        let handles = self.handles.iter().map(|handle| Arc::new(Handle::clone(handle))).collect();
        Self { handles, _stop: Arc::clone(&self._stop) }
    }

    /// Runs a connection on the worker that has the fewest.
    pub fn spawn(&self, tasks: &mut JoinSet<()>, connection: impl Future<Output = ()> + Send + 'static) {
        let Some(worker) = self.handles.iter().min_by_key(|handle| Arc::strong_count(handle)) else { return };
        let load = Arc::clone(worker);
        let counted = async move {
            connection.await;
            drop(load);
        };
        tasks.spawn_on(counted, worker);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use tokio::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn open_connections_are_spread_evenly_over_the_threads() {
        let (workers, mut tasks) = (Workers::start(3).unwrap(), JoinSet::new());
        let (report, mut reports) = mpsc::unbounded_channel();
        let mut per_thread = HashMap::<_, usize>::new();
        for _ in 0..6 {
            let report = report.clone();
            workers.spawn(&mut tasks, async move {
                report.send(thread::current().id()).unwrap();
                std::future::pending().await
            });
            *per_thread.entry(reports.recv().await.unwrap()).or_default() += 1;
        }
        assert_eq!(per_thread.into_values().collect::<Vec<_>>(), [2, 2, 2]);
    }
}
