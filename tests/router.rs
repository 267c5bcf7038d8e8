//! A router's YAML, served as it is.

use crate::common::{DAY, MINUTE, Replica, ReplicaBuilder, Valkey, clear_of_window_edge};

const LEVELS: &str = "
    rules: [{per_seconds: 86400, max_requests: 9}]
    microservices:
      stacked:
        rules: [{per_seconds: 86400, max_requests: 8}, {per_seconds: 172800, max_requests: 7}]
      scanner:
        rules: [{per_seconds: 86400, max_requests: 6}]
        routes:
          exact: {pattern: /scans, per_seconds: 86400, max_requests: 5}
          prefix: {pattern: /scans*, match_type: prefix, per_seconds: 86400, max_requests: 4}
          regex: {pattern: '[0-9]$', match_type: regex, per_seconds: 86400, max_requests: 3}
";

fn router(main_file: &str, yaml: &str) -> ReplicaBuilder {
    Replica::with(main_file)
        .file("router.yaml", format!("rate_limiting:\n{yaml}"))
        .flag("--rules", "router.yaml")
}

#[tokio::test]
async fn every_level_holds_in_memory_and_on_valkey() {
    let valkey = Valkey::start();
    let connection = format!("    valkey_connection: {}\n    valkey_bucket: edge", valkey.url());
    clear_of_window_edge(DAY, 2 * MINUTE).await;
    for (main_file, store) in [("", ""), ("valkey.timeout = '60s'", connection.as_str())] {
        let replica = router(main_file, &format!("  for_environment:\n{store}{LEVELS}")).start();
        for (service, path, limit) in [
            ("other", "/", 9),
            ("stacked", "/", 7),
            ("scanner", "/", 6),
            ("scanner", "/Scans/", 5),
            ("scanner", "/scans/1", 4),
            ("scanner", "/1", 3),
        ] {
            let call = [("service", service), ("path", path)];
            assert_eq!(replica.count_allowed("router", &call, 10).await, limit, "{call:?} with {store:?}");
        }
    }
    assert!(!valkey.run::<Vec<Vec<u8>>>(&["KEYS", "edge:*"]).is_empty());
}

#[tokio::test]
async fn twelve_routers_over_three_replicas_each_get_their_limit_once() {
    let valkey = Valkey::start();
    // All these calls are under the gate, which must not reach the instances' limits.
    let yaml = "  process_back_pressure_when_more_than_per_5min: 5000
  for_instance: {per_seconds: 3600, max_requests: 5}
  for_environment: {valkey_connection: 'localhost:1', per_seconds: 3600, max_requests: 1000}";
    // The flag beats the file's address.
    let replicas = [(); 3].map(|()| router("", yaml).valkey(&valkey).start());
    for instance in (0..12).map(|number| number.to_string()) {
        let mut allowed = 0;
        for replica in &replicas {
            allowed += replica.count_allowed("router", &[("instance", &instance)], 4).await;
        }
        assert_eq!(allowed, 5, "instance {instance}");
    }
}
