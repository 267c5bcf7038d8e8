//! What the fault tests share: stores in every topology, ways to break them, and load to break them under.

mod certificates;
mod clock;
mod cluster;
mod gateway;
mod load;
mod proxy;
mod sentinel;

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

pub use self::certificates::{Authority, Identity, StoreTls};
pub use self::clock::FakeClock;
pub use self::cluster::Cluster;
pub use self::gateway::Gateway;
pub use self::load::Load;
pub use self::proxy::Proxy;
pub use self::sentinel::{Pair, Sentinel};
use crate::common::{Flood, PATIENCE, Replica, Valkey, check_request, eventually};

pub const VALKEY: &str = "valkey-server";
pub const REDIS_7: &str = "redis7-server";

pub const OPEN_BREAKERS: &str = "quotaline_store_open_breakers";
pub const STORE_FAILURES: &str = "quotaline_store_failures_total";
pub const WRITE_BACKS: &str = "quotaline_store_write_backs";

/// Settings for a store that fails outright: nothing times out, however busy the machine.
pub const PATIENT: &str = "timeout = '30s'\nprobe_timeout = '30s'";
/// Settings for a store that hangs: the product's defaults.
pub const IMPATIENT: &str = "timeout = '500ms'";

/// Each policy has a domain of its own. All count by the day, so nothing expires during a test.
const POLICIES: &str = r#"
policy = [
    { domain = "five", name = "five", per = ["user"], limits = ["5/d"] },
    { domain = "exact", name = "exact", per = ["user"], limits = ["1000/d"] },
    { domain = "leased", name = "leased", per = ["user"], limits = ["1000000000/d"] },
]"#;

/// The usual policies, on the store at `url`. `settings` go on in the `[valkey]` table.
pub fn config(url: &str, settings: &str) -> String {
    format!("{POLICIES}\n[valkey]\nurl = '{url}'\n{settings}\n")
}

/// Starts replicas, and waits until they all count in the store.
pub async fn replicas<const N: usize>(config: &str) -> [Replica; N] {
    let replicas = std::array::from_fn(|_| Replica::start(config));
    for replica in &replicas {
        breakers_open(replica, 0).await;
    }
    replicas
}

pub async fn breakers_open(replica: &Replica, count: u32) {
    let what = format!("{count} open breakers");
    eventually(&what, async || replica.metric(OPEN_BREAKERS, &[]).await == f64::from(count)).await;
}

pub fn new_user() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("new-{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// Waits until the replicas count together again, and checks that they then do so exactly.
///
/// It prints how long that took, which is a measurement only on a quiet machine.
pub async fn assert_counting_together(replicas: &[Replica]) {
    // So many that every partition of a cluster is all but sure to have one.
    const USERS: u64 = 100;
    let start = Instant::now();
    loop {
        let (round, waited) = (new_user(), start.elapsed());
        let request = move |call| check_request("five", &[("user", &format!("{round}-{}", call % USERS))]);
        let tally = Flood::on(replicas).connections(1).streams(16).run(USERS * 8, request).await;
        assert_eq!(tally.errors, 0, "{tally:?}");
        if tally.degraded == 0 {
            assert_eq!(tally.allowed, USERS * 5);
            println!("exact after {waited:.2?}");
            return;
        }
        assert!(waited < PATIENCE, "shared counting has not resumed: {tally:?}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// What the store has counted for a user.
pub async fn used(replica: &Replica, domain: &str, user: &str) -> u64 {
    let mut used = 0;
    eventually("a reading from the store", async || {
        let quota = replica.quota(domain, &[("user", user)]).await;
        used = quota.limits[0].used();
        !quota.degraded
    })
    .await;
    used
}

/// How often the server has run a command, also from within a script.
pub fn calls_of(command: &str, valkey: &Valkey) -> u64 {
    let stats: redis::InfoDict = valkey.run(&["INFO", "commandstats"]);
    let line: String = stats.get(&format!("cmdstat_{command}")).unwrap_or_default();
    line.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse().expect("a number"))
}

/// Whether the reply to a command holds `text`.
pub fn says(valkey: &Valkey, command: &[&str], text: &str) -> bool {
    valkey.try_run::<String>(command).is_ok_and(|reply| reply.contains(text))
}

/// Waits until `copy` has all that `primary` holds now.
pub fn wait_for_copy(primary: &Valkey, copy: &Valkey) {
    let written = primary.info("master_repl_offset");
    crate::common::wait_for("replication", || {
        let linked = says(copy, &["INFO", "replication"], "master_link_status:up");
        (linked && copy.info("slave_repl_offset") >= written).then_some(())
    });
}
