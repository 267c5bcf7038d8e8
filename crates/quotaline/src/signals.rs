//! What the operating system asks of a server.

use std::{io, process};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

/// From its creation on, these signals no longer end the process by themselves.
pub struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hangup: Signal,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hangup: signal(SignalKind::hangup())?,
        })
    }

    /// SIGHUP calls `reload`. The first SIGTERM or SIGINT cancels `stop`, and a second ends the process.
    pub async fn handle(mut self, stop: CancellationToken, reload: impl Fn()) {
        loop {
            let (name, kind) = tokio::select! {
                _ = self.terminate.recv() => ("SIGTERM", SignalKind::terminate()),
                _ = self.interrupt.recv() => ("SIGINT", SignalKind::interrupt()),
                _ = self.hangup.recv() => {
                    reload();
                    continue;
                }
            };
            if stop.is_cancelled() {
                warn!("{name} during shutdown: exiting at once");
                // The status that a shell gives a process which this signal ended.
                process::exit(128 + kind.as_raw_value());
            }
            info!("{name}: shutting down; a second signal exits at once");
            stop.cancel();
        }
    }
}
