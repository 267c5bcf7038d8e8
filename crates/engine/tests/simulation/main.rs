//! A seeded simulation: real engines as 1 to 50 replicas, over a simulated store, network and clock.
//!
//! A seed decides the [`plan`], [`run`] plays it, and the [`oracle`] holds the history to the promises.
//! [`pacing`] does the same for calls that wait or hold.
//! `QUOTALINE_SEEDS=17` replays one seed, and `QUOTALINE_SEEDS=0..100000` runs a range:
//!
//! ```sh
//! QUOTALINE_SEEDS=0..100000 cargo test --release -p quotaline-engine --test simulation every_history -- --nocapture
//! ```

mod faults;
mod history;
mod load;
mod network;
mod oracle;
mod pacing;
mod plan;
mod planted;
mod run;
mod stories;

use std::fmt::Debug;
use std::ops::Range;
use std::panic::catch_unwind;
use std::thread;

use quotaline_engine::MemoryStore;

use crate::oracle::judge;
use crate::plan::Plan;
use crate::run::run;

const SEEDS: Range<u64> = 0..200;
const SEEDS_VARIABLE: &str = "QUOTALINE_SEEDS";

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var(SEEDS_VARIABLE) else { return SEEDS };
    let number = |text: &str| -> u64 {
        text.parse().unwrap_or_else(|_| panic!("{SEEDS_VARIABLE} must be a seed or a range, such as 0..1000"))
    };
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// The breaches in a seed's history, and the plan that led to them.
type Trial<Breach, Plan> = fn(u64) -> (Vec<(Breach, String)>, Plan);

/// Prints what it finds as it goes, so that a long run can be cut short.
fn keeps_the_promises(seed: u64, trial: Trial<impl Debug, impl Debug>) -> bool {
    let Ok((breaches, plan)) = catch_unwind(|| trial(seed)) else {
        println!("{SEEDS_VARIABLE}={seed} panicked");
        return false;
    };
    for (breach, what) in &breaches {
        println!("{SEEDS_VARIABLE}={seed} {breach:?}: {what}");
    }
    if !breaches.is_empty() {
        println!("    {plan:?}");
    }
    breaches.is_empty()
}

fn assert_every_seed(trial: Trial<impl Debug, impl Debug>) {
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let failures = |first| {
        chosen_seeds()
            .skip(first)
            .step_by(threads)
            .filter(|&seed| !keeps_the_promises(seed, trial))
            .collect::<Vec<_>>()
    };
    let failed: Vec<u64> = thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|first| scope.spawn(move || failures(first))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("the seeds are readable")).collect()
    });
    assert!(failed.is_empty(), "replay one of these with {SEEDS_VARIABLE}: {failed:?}");
}

#[test]
fn every_history_keeps_the_promises() {
    assert_every_seed(|seed| {
        let (plan, requests) = Plan::new(seed);
        (judge(&plan, &run(&plan, &requests, MemoryStore::run_now)), plan)
    });
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    for seed in 0..10 {
        let history = || {
            let (plan, requests) = Plan::new(seed);
            run(&plan, &requests, MemoryStore::run_now)
        };
        assert!(history() == history(), "seed {seed}");
    }
}
