use std::time::{Duration, Instant};

use super::{new_user, used};
use crate::common::{Flood, PATIENCE, Replica, RunningFlood, Tally, check_request};

const USERS: u64 = 64;
const STREAMS: u64 = 4;

/// Steady calls that stay under their limits: some that the store decides one by one, some on a lease.
pub struct Load {
    name: String,
    in_flight: u64,
    exact: RunningFlood,
    leased: RunningFlood,
}

/// What a load was allowed, none of it with an error.
#[derive(Debug)]
pub struct Admitted {
    name: String,
    /// The most calls of each kind that were under way at once.
    pub in_flight: u64,
    pub exact: Tally,
    pub leased: Tally,
}

impl Load {
    pub async fn start(replicas: &[Replica]) -> Self {
        let name = new_user();
        let flood = |domain: &'static str, users: u64| {
            let name = name.clone();
            let flood = Flood::on(replicas).connections(1).streams(STREAMS as usize);
            flood
                .pause(Duration::from_millis(20))
                .start(move |call| check_request(domain, &[("user", &format!("{name}-{}", call % users))]))
        };
        let (exact, leased) = (flood("exact", USERS), flood("leased", 1));
        let load = Self { name, in_flight: STREAMS * replicas.len() as u64, exact, leased };
        load.go_on().await;
        load
    }

    /// Waits until every user has had further answers.
    pub async fn go_on(&self) {
        self.exact.wait_for_answers(2 * USERS).await;
    }

    pub async fn stop(self) -> Admitted {
        let (exact, leased) = (self.exact.stop().await, self.leased.stop().await);
        assert_eq!((exact.errors, leased.errors), (0, 0), "{exact:?} {leased:?}");
        Admitted { name: self.name, in_flight: self.in_flight, exact, leased }
    }
}

impl Admitted {
    /// Checks that the store comes to hold each admitted call once, but for `lost` of each kind at most.
    pub async fn assert_counted(&self, replica: &Replica, lost: u64) {
        let start = Instant::now();
        loop {
            let mut exact = 0;
            for user in 0..USERS {
                exact += used(replica, "exact", &format!("{}-{user}", self.name)).await;
            }
            let leased = used(replica, "leased", &format!("{}-0", self.name)).await;
            let found = format!("the store has {exact} and {leased} of {self:?}");
            assert!(exact <= self.exact.allowed, "charged twice: {found}");
            // A lease whose grant or return was lost stays charged.
            let leases_are_back = lost > 0 || leased == self.leased.allowed;
            if exact + lost >= self.exact.allowed && leased + lost >= self.leased.allowed && leases_are_back {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "{found}");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    #[track_caller]
    pub fn assert_none_degraded(&self) {
        assert_eq!((self.exact.degraded, self.leased.degraded), (0, 0), "{self:?}");
    }
}
