//! Replies that are late or lost after the script has run.

use std::time::Duration;

use super::rig::*;
use crate::common::{Replica, Valkey, eventually};

/// One replica behind a proxy, and one straight on the store to read it.
struct Scene {
    proxy: Proxy,
    behind: [Replica; 1],
    witness: Replica,
    _valkey: Valkey,
}

impl Scene {
    async fn new(settings: &str) -> Self {
        let valkey = Valkey::start();
        let proxy = Proxy::to(&valkey);
        let behind = replicas(&config(&proxy.url(), settings)).await;
        let [witness] = replicas(&config(&valkey.url(), PATIENT)).await;
        Self { proxy, behind, witness, _valkey: valkey }
    }

    /// Makes a call whose claim runs in the store, and whose reply is held until `then`.
    async fn call_with_held_reply(&self, then: impl AsyncFnOnce()) -> Option<String> {
        let user = new_user();
        let attributes = [("user", &*user)];
        // This also leaves the connection fresh, so that the claim is the next thing sent on it.
        let first = self.behind[0].check_cost("exact", &attributes, 100).await;
        self.proxy.hold_replies();
        let mut has_run = false;
        let fault = async {
            for _ in 0..200 {
                has_run = used(&self.witness, "exact", &user).await == 110;
                if has_run {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            then().await;
        };
        let (answer, ()) = tokio::join!(self.behind[0].check_cost("exact", &attributes, 10), fault);
        assert!(answer.allowed());
        // A stalled machine can let the connection go idle, and then a ping is held in the claim's place.
        (has_run && !first.degraded && answer.degraded).then_some(user)
    }

    /// What the store holds once the replica has sent all that it ever will.
    async fn finally_used(mut self, user: &str) -> u64 {
        assert_counting_together(&self.behind).await;
        assert!(self.behind[0].stop().success());
        used(&self.witness, "exact", user).await
    }
}

#[tokio::test]
async fn a_claim_whose_reply_is_lost_is_charged_once() {
    let (scene, mut user) = (Scene::new(PATIENT).await, None);
    eventually("a lost reply", async || {
        user = scene.call_with_held_reply(async || scene.proxy.lose_replies()).await;
        user.is_some()
    })
    .await;
    assert_eq!(scene.finally_used(&user.unwrap()).await, 110);
}

#[tokio::test]
async fn a_claim_whose_reply_is_late_is_charged_once() {
    let (scene, mut user) = (Scene::new(IMPATIENT).await, None);
    let release_late = async || {
        tokio::time::sleep(Duration::from_millis(700)).await;
        scene.proxy.release_replies();
    };
    eventually("a late reply", async || {
        user = scene.call_with_held_reply(&release_late).await;
        user.is_some()
    })
    .await;
    assert_eq!(scene.finally_used(&user.unwrap()).await, 110);
}

#[tokio::test]
async fn a_late_grant_to_a_call_that_the_fallback_denied_goes_back_once() {
    let valkey = Valkey::start();
    let proxy = Proxy::to(&valkey);
    let strict = |url: &str, settings| {
        config(url, settings).replace(r#"["1000/d"]"#, r#"["1000/d"], on_store_failure = "deny""#)
    };
    let [witness] = replicas(&strict(&valkey.url(), PATIENT)).await;
    let mut behind: [_; 1] = replicas(&strict(&proxy.url(), IMPATIENT)).await;
    assert!(witness.check_cost("exact", &[("user", "ann")], 100).await.allowed());

    eventually("a grant that nobody has heard of", async || {
        proxy.release_replies();
        eventually("an idle counter", async || used(&behind[0], "exact", "ann").await == 100).await;
        proxy.hold_replies();
        assert!(!behind[0].check_cost("exact", &[("user", "ann")], 10).await.allowed());
        used(&witness, "exact", "ann").await == 110
    })
    .await;
    proxy.release_replies();

    eventually("the give-back", async || used(&witness, "exact", "ann").await != 110).await;
    assert_counting_together(&behind).await;
    assert!(behind[0].stop().success());
    assert_eq!(used(&witness, "exact", "ann").await, 100);
}

#[tokio::test]
async fn under_load_lost_replies_charge_nothing_twice_and_give_nothing_back_twice() {
    const LOSSES: u64 = 12;
    let scene = Scene::new(PATIENT).await;
    let load = Load::start(&scene.behind).await;
    for _ in 0..LOSSES {
        scene.proxy.hold_replies();
        tokio::time::sleep(Duration::from_millis(60)).await;
        scene.proxy.lose_replies();
        tokio::time::sleep(Duration::from_millis(110)).await;
    }
    let admitted = load.stop().await;
    assert!(admitted.exact.degraded > 0);
    // A cut can also catch a batch on its way in, which is then in doubt and has not run.
    admitted.assert_counted(&scene.witness, LOSSES * admitted.in_flight).await;
}
