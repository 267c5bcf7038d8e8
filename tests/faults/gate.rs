//! The activation gate.

use super::rig::*;
use crate::common::{Flood, Valkey, check_request};

#[tokio::test]
async fn a_quiet_domain_is_counted_by_each_replica_until_its_calls_reach_the_threshold() {
    let valkey = Valkey::start();
    let gate = format!("{PATIENT}\n[domain.five]\nactivation_gate = 100");
    let replicas: [_; 2] = replicas(&config(&valkey.url(), &gate)).await;
    let scripts = calls_of("evalsha", &valkey);
    for replica in &replicas {
        let tally = Flood::on([replica]).run(50, |_| check_request("five", &[("user", "ann")])).await;
        assert_eq!((tally.cleanly_allowed(), tally.gated), (5, 50));
    }
    assert_eq!(replicas[0].count_allowed("five", &[("user", "bob")], 3).await, 3);
    assert_eq!(calls_of("evalsha", &valkey), scripts, "the store is left alone");
    assert!(!replicas[0].check("exact", &[("user", "ann")]).await.gated, "each domain has its own gate");

    for replica in &replicas {
        let tally = Flood::on([replica]).run(100, |_| check_request("five", &[("user", "ann")])).await;
        assert_eq!(tally.cleanly_allowed(), 0, "what was spent behind the gate stays spent");
        assert!(!replica.check("five", &[("user", "ann")]).await.gated);
    }
    assert_eq!(replicas[0].count_allowed("five", &[("user", "bob")], 5).await, 2);
    assert_eq!(replicas[1].count_allowed("five", &[("user", "bob")], 5).await, 0);
    assert_counting_together(&replicas).await;
}
