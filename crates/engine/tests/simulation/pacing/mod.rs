//! Waits, holds and calls in flight, over the same simulated store, network and faults.
//!
//! The parts are those of the simulation of plain calls: a seed decides the [`scene`], [`play`] runs it,
//! and the [`oracle`] judges what the callers saw.

mod oracle;
mod planted;
mod play;
mod scene;

use quotaline_engine::MemoryStore;

use self::oracle::judge;
use self::play::play;
use self::scene::Scene;

#[test]
fn every_history_keeps_the_promises() {
    crate::assert_every_seed(|seed| {
        let (scene, calls) = Scene::new(seed);
        let breaches = judge(&scene, &play(&scene, &calls, MemoryStore::run_now));
        (breaches, scene)
    });
}

#[test]
fn a_seed_gives_the_same_history_every_time() {
    for seed in 0..10 {
        let (scene, calls) = Scene::new(seed);
        let history = || play(&scene, &calls, MemoryStore::run_now);
        assert!(history() == history(), "seed {seed}");
    }
}
