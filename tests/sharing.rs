//! Replicas that share one Valkey keep the promises: never over, hardly under, all or nothing.

use std::time::Instant;

use quotaline_proto::v1::CheckLimitRequest;

use crate::common::*;

/// Three replicas, with a domain for each size of limit by the day.
struct Fleet {
    replicas: [Replica; 3],
    is_bucket: bool,
    started: Instant,
    _valkey: Valkey,
}

impl Fleet {
    async fn start(algorithm: &str) -> Self {
        let policy = |limit| {
            format!(
                "[[policy]]\ndomain = 'limit-{limit}'\nname = 'daily'\nper = ['user']\n\
                 limits = [{{ rate = '{limit}/d', algorithm = '{algorithm}' }}]\n"
            )
        };
        let config = [5, 1_000, 100_000].map(policy).concat();
        if algorithm == "fixed-window" {
            clear_of_window_edge(DAY, 5 * MINUTE).await;
        }
        let valkey = Valkey::start();
        let replicas = [(); 3].map(|()| Replica::with(&config).valkey(&valkey).start());
        Self { replicas, is_bucket: algorithm == "token-bucket", started: Instant::now(), _valkey: valkey }
    }

    fn flood(&self) -> Flood {
        Flood::on(&self.replicas).connections(8).streams(2)
    }

    /// The limit, plus whatever a bucket has gained since the start.
    fn most(&self, limit: u64) -> u64 {
        let refill = limit as f64 * self.started.elapsed().div_duration_f64(DAY);
        limit + if self.is_bucket { refill as u64 } else { 0 }
    }
}

fn request(limit: u64, user: &str) -> CheckLimitRequest {
    check_request(&format!("limit-{limit}"), &[("user", user)])
}

async fn small_limits_are_exact(algorithm: &str) {
    let fleet = Fleet::start(algorithm).await;
    for (limit, calls) in [(5, 300), (1_000, 1_500)] {
        // Both protocols count on the same counters.
        let call = move |number: u64| match number % 2 {
            0 => Call::Check(request(limit, "ann")),
            _ => Call::Envoy(envoy_request(&format!("limit-{limit}"), &[&[("user", "ann")]])),
        };
        let allowed = fleet.flood().run(calls, call).await.cleanly_allowed();
        assert!((limit..=fleet.most(limit)).contains(&allowed), "{allowed} of {limit} allowed");
    }
}

async fn many_users_each_get_their_limit(algorithm: &str) {
    let fleet = Fleet::start(algorithm).await;
    // Seven batches in a row name the same 20 users, so they race for them on all replicas.
    let batch = |number: u64| -> Vec<_> {
        (0..20).map(|user| request(5, &format!("{}-{user}", number / 7))).collect()
    };
    let tally = fleet.flood().run(700, batch).await;
    assert_eq!((tally.cleanly_allowed(), tally.denied), (10_000, 4_000));
}

async fn a_leased_limit_is_never_over_and_hardly_under(algorithm: &str) {
    let fleet = Fleet::start(algorithm).await;
    let allowed = fleet.flood().run(2_200, |_| vec![request(100_000, "ann"); 50]).await.cleanly_allowed();
    assert!((97_000..=fleet.most(100_000)).contains(&allowed), "{allowed} of 100,000 allowed");
}

macro_rules! for_each_algorithm {
    ($($module:ident: $algorithm:literal),*) => {$(
        mod $module {
            #[tokio::test]
            async fn small_limits_are_exact() {
                super::small_limits_are_exact($algorithm).await;
            }

            #[tokio::test]
            async fn many_users_each_get_their_limit() {
                super::many_users_each_get_their_limit($algorithm).await;
            }

            #[tokio::test]
            async fn a_leased_limit_is_never_over_and_hardly_under() {
                super::a_leased_limit_is_never_over_and_hardly_under($algorithm).await;
            }
        }
    )*};
}

for_each_algorithm!(sliding_window: "sliding-window", fixed_window: "fixed-window", token_bucket: "token-bucket");

/// By the hour, so that nothing expires however slow the machine is.
const USER_UNDER_SITE: &str = r#"
[[policy]]
domain = "api"
name = "site"
limits = ["100/h"]

[[policy]]
domain = "api"
name = "user"
per = ["user"]
limits = ["5/h"]
"#;

async fn one_user_leaves_95_for_the_others(replicas: &[Replica]) {
    let greedy = Flood::on(replicas).connections(10).streams(20);
    assert_eq!(greedy.run(200, |_| check_request("api", &[("user", "greedy")])).await.cleanly_allowed(), 5);

    let quota = replicas[0].quota("api", &[("user", "other")]).await;
    let site = quota.limits.iter().find(|limit| limit.policy == "site").unwrap();
    assert_eq!((site.used, site.remaining), (Some(5), Some(95)));

    let other = |number: u64| check_request("api", &[("user", &number.to_string())]);
    assert_eq!(Flood::on(replicas).run(200, other).await.cleanly_allowed(), 95);
}

#[tokio::test]
async fn denied_calls_use_up_no_stacked_limit_in_memory() {
    one_user_leaves_95_for_the_others(&[Replica::start(USER_UNDER_SITE)]).await;
}

#[tokio::test]
async fn denied_calls_use_up_no_stacked_limit_across_replicas() {
    let valkey = Valkey::start();
    let replicas = [(); 3].map(|()| Replica::with(USER_UNDER_SITE).valkey(&valkey).start());
    one_user_leaves_95_for_the_others(&replicas).await;
}

#[tokio::test]
async fn a_local_limit_is_each_replicas_own_and_its_denials_spare_the_shared_one() {
    let config = USER_UNDER_SITE.replace("name = \"user\"", "name = \"user\"\nscope = \"local\"");
    let valkey = Valkey::start();
    let replicas = [(); 2].map(|()| Replica::with(&config).valkey(&valkey).start());
    for replica in &replicas {
        assert_eq!(replica.count_allowed("api", &[("user", "ann")], 8).await, 5);
    }
    let quota = replicas[0].quota("api", &[("user", "ann")]).await;
    assert_eq!(quota.limits.iter().find(|limit| limit.policy == "site").unwrap().used, Some(10));
}

#[tokio::test]
async fn a_store_that_is_down_gets_degraded_answers_that_still_limit() {
    let mut valkey = Valkey::start();
    let replica =
        Replica::with(USER_UNDER_SITE).valkey(&valkey).env("QUOTALINE_VALKEY__TIMEOUT", "1s").start();
    valkey.kill();

    let tally = Flood::on([&replica]).run(20, |_| check_request("api", &[("user", "ann")])).await;
    assert_eq!((tally.allowed, tally.denied, tally.errors), (5, 15, 0), "{tally:?}");
    assert_eq!(tally.allowed_degraded, 5);
    assert!(replica.quota("api", &[("user", "ann")]).await.degraded);
    assert_eq!(replica.get("/readyz").await.status, 200);

    valkey.restart();
    eventually("an answer from the store", async || !replica.check("api", &[("user", "bob")]).await.degraded)
        .await;
}
