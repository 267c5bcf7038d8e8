//! Watches rule files from a thread of its own.
//!
//! Notices from the system only say when to look: what counts is the files' content. So a swapped link,
//! a renamed folder and a file system that gives no notices are all handled alike.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, thread};

use notify::event::{AccessKind, AccessMode, ModifyKind};
use notify::{Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _, WatcherKind};
use tracing::{debug, warn};

use super::Scan;
use super::settle::{QUIET, Settling};

/// How often files are read when nothing gives notice of a change.
const POLL: Duration = Duration::from_secs(5);

enum Message {
    Notice(Event),
    Reload,
    Stop,
}

/// The watch ends when this is dropped.
pub struct Watcher(Sender<Message>);

impl Watcher {
    /// Calls `changed` whenever `scan` has come to give something new. `first` is what it gave at start.
    pub fn start(
        first: Scan,
        scan: impl FnMut() -> Scan + Send + 'static,
        changed: impl FnMut(&Scan) + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let mut notices = Notices::new(sender.clone());
        notices.follow(&first);
        let watch = Watch { messages, notices, settling: Settling::new(first) };
        thread::Builder::new().name("rule-files".into()).spawn(move || watch.run(scan, changed))?;
        Ok(Self(sender))
    }

    /// Has the files loaded as they are now, changed or not.
    pub fn reload(&self) {
        let _ = self.0.send(Message::Reload);
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = self.0.send(Message::Stop);
    }
}

struct Watch {
    messages: Receiver<Message>,
    notices: Notices,
    settling: Settling,
}

enum Wake {
    Look,
    Reload,
}

impl Watch {
    fn run(mut self, mut scan: impl FnMut() -> Scan, mut changed: impl FnMut(&Scan)) {
        // The files may have changed before the watch began.
        let mut pause = QUIET;
        while let Some(wake) = self.sleep(pause) {
            let seen = scan();
            let follows_more = self.notices.follow(&seen);
            let settled = match wake {
                Wake::Look => self.settling.observe(seen, self.notices.writer_open(), Instant::now()),
                Wake::Reload => Some(self.settling.accept(seen)),
            };
            if let Some(settled) = settled {
                changed(settled);
                self.notices.open_files.clear();
            }
            pause = if follows_more || self.settling.is_waiting() { QUIET } else { POLL };
        }
    }

    /// A notice shortens the sleep, and never lengthens it: a busy folder must not hold up a reload.
    fn sleep(&mut self, longest: Duration) -> Option<Wake> {
        let mut until = Instant::now() + longest;
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            match self.messages.recv_timeout(left) {
                Ok(Message::Notice(event)) => {
                    if self.notices.take(&event) {
                        until = until.min(Instant::now() + QUIET);
                    }
                }
                Ok(Message::Reload) => return Some(Wake::Reload),
                Ok(Message::Stop) | Err(RecvTimeoutError::Disconnected) => return None,
                Err(RecvTimeoutError::Timeout) => break,
            }
        }
        Some(Wake::Look)
    }
}

/// What the system tells about the folders of the last scan.
struct Notices {
    source: Option<RecommendedWatcher>,
    folders: BTreeSet<PathBuf>,
    files: BTreeSet<PathBuf>,
    /// Written to and not yet closed. Each scan drops those that it did not read.
    open_files: BTreeSet<PathBuf>,
}

impl Notices {
    fn new(sender: Sender<Message>) -> Self {
        let forward = move |event: notify::Result<Event>| {
            if let Ok(event) = event {
                let _ = sender.send(Message::Notice(event));
            }
        };
        let kinds = EventKindMask::CORE | EventKindMask::ACCESS_CLOSE;
        let source = RecommendedWatcher::new(forward, notify::Config::default().with_event_kinds(kinds))
            .inspect_err(|error| warn!("Cannot watch rule files, so they are read every {POLL:?}: {error}"));
        Self { source: source.ok(), folders: [].into(), files: [].into(), open_files: [].into() }
    }

    /// Returns whether any folder is new.
    fn follow(&mut self, scan: &Scan) -> bool {
        let Some(source) = &mut self.source else { return false };
        for folder in self.folders.difference(&scan.folders) {
            // This fails if the folder is gone, and then so is its watch.
            let _ = source.unwatch(folder);
        }
        for folder in scan.folders.difference(&self.folders) {
            if let Err(error) = source.watch(folder, RecursiveMode::NonRecursive) {
                debug!("Cannot watch {}, so it is read every {POLL:?}: {error}", folder.display());
            }
        }
        let follows_more = !scan.folders.is_subset(&self.folders);
        self.folders.clone_from(&scan.folders);
        self.files.clone_from(&scan.visited);
        self.open_files.retain(|file| scan.visited.contains(file));
        follows_more
    }

    /// Returns whether the event is a reason to look.
    fn take(&mut self, event: &Event) -> bool {
        match event.kind {
            // A log beside the rules is written all the time, and is no reason.
            EventKind::Modify(ModifyKind::Data(_)) => {
                self.open_files.extend(event.paths.iter().cloned());
                event.paths.iter().any(|path| self.files.contains(path))
            }
            EventKind::Access(AccessKind::Close(AccessMode::Write)) => {
                self.open_files.retain(|file| !event.paths.contains(file));
                true
            }
            EventKind::Remove(_) | EventKind::Modify(ModifyKind::Name(_)) => {
                for path in &event.paths {
                    self.open_files.remove(path);
                    // Another folder of this name needs a watch of its own.
                    self.folders.remove(path);
                }
                true
            }
            EventKind::Access(_) => false,
            _ => true,
        }
    }

    /// Only inotify tells when a file is closed.
    fn writer_open(&self) -> bool {
        RecommendedWatcher::kind() == WatcherKind::Inotify && !self.open_files.is_empty()
    }
}
