//! `quotaline serve`: the life of a server process, from reading its files to its last save.

mod engine;
mod reload;
mod updates;

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use tokio::runtime::Builder;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use self::reload::Reloader;
pub use self::updates::RuleUpdates;
use crate::config::{Configuration, Settings, Setup};
use crate::rule_files::{Scan, Watcher};
use crate::server::Server;
use crate::signals::Signals;
use crate::state::Saver;
use crate::wording::describe_rules;
use crate::{admin, logging};

/// Serves until a signal says to stop. A configuration that is not valid gives an error of type `Problems`.
pub fn run(setup: Setup) -> Result<()> {
    run_with(setup, async |server, _, settings| admin::start(server, settings).await)
}

/// Like [`run`], without the admin port and records. Before the first call is accepted, `extend` can add ports, routes and sources of rules.
pub fn run_with(
    setup: Setup,
    extend: impl AsyncFnOnce(&mut Server, &RuleUpdates, &Settings) -> Result<()>,
) -> Result<()> {
    let scan = setup.scan();
    let (configuration, refused) = match setup.load(&scan) {
        Err(problems) if setup.outlives_bad_rules => {
            (Configuration { warnings: problems.0, ..setup.load(&Scan::default())? }, true)
        }
        loaded => (loaded?, false),
    };
    logging::init(configuration.settings.log);
    info!(
        threads = configuration.settings.thread_count(),
        "Quotaline {} is starting with {}",
        env!("CARGO_PKG_VERSION"),
        describe_rules(&configuration.rules)
    );
    reload::log_problems(&configuration.warnings);

    let runtime = Builder::new_current_thread().enable_all().build().context("cannot start the runtime")?;
    let outcome = runtime.block_on(serve(setup, scan, configuration, refused, extend));
    // A name that is still being looked up must not hold up the exit.
    runtime.shutdown_background();
    outcome.inspect(|()| info!("Stopped"))
}

async fn serve(
    setup: Setup,
    scan: Scan,
    Configuration { settings, chosen, rules, .. }: Configuration,
    rules_were_refused: bool,
    extend: impl AsyncFnOnce(&mut Server, &RuleUpdates, &Settings) -> Result<()>,
) -> Result<()> {
    let (stop, watcher) = (CancellationToken::new(), Arc::new(OnceLock::<Watcher>::new()));
    let on_hangup = Arc::clone(&watcher);
    tokio::spawn(
        Signals::catch()?.handle(stop.clone(), move || on_hangup.get().into_iter().for_each(Watcher::reload)),
    );

    let Some(engine) = stop.run_until_cancelled(engine::start(&settings)).await.transpose()? else {
        return Ok(());
    };
    let mut server = Server::bind(&settings, rules, engine.clone())?;
    let updates = RuleUpdates::new(&server)?;
    if rules_were_refused {
        updates.refuse();
    }
    let saver = if settings.valkey.is_none() { Saver::start(&settings.state_dir, &engine)? } else { None };
    // A signal does not cut this short: callers may have connected already, and are owed a drain.
    extend(&mut server, &updates, &settings).await?;
    crate::telemetry::start(&settings.telemetry, &mut server)?;
    if setup.main_file.is_some() || !settings.rules.is_empty() {
        let scanner = setup.scanner();
        let mut reloader = Reloader::new(setup, chosen, &scan, updates);
        let started = Watcher::start(scan, scanner, move |scan| reloader.reload(scan))?;
        watcher.get_or_init(|| started);
    }
    if server.limiter().snapshot().rules().domains().next().is_none() {
        warn!("There are no rules yet, so nothing is limited. They come from --config, --rules or xDS");
    }

    server.run(stop.cancelled()).await;
    // Off this thread, so that a second signal is still heard.
    tokio::task::spawn_blocking(|| saver.map_or(Ok(()), Saver::finish)).await?
}
