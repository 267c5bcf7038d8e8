//! The statistics that dashboards for envoyproxy/ratelimit expect.

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, UdpSocket};
use tokio::time::timeout;

use super::rig::*;
use crate::common::*;

const RULES: &str = "
domain: d
descriptors:
- {key: user, rate_limit: {unit: day, requests_per_unit: 10}}
- {key: trial, shadow_mode: true, rate_limit: {unit: day, requests_per_unit: 1}}
- key: plan
  value: free
  descriptors:
  - {key: ip, detailed_metric: true, rate_limit: {unit: day, requests_per_unit: 10}}
  - {key: org, descriptors: [{key: a, rate_limit: &ten {rate: 10/d}}, {key: b, rate_limit: *ten}]}
";

#[tokio::test]
async fn prometheus_has_its_names_and_labels() {
    clear_of_the_hour().await;
    let ratelimit = Ratelimit::with(RULES).env("USE_PROMETHEUS=true PROMETHEUS_PATH=/scrape").start();
    let calls = [
        "d user=1^9",
        "d user=1",
        "d user=1",
        "d trial=1^3",
        "d plan=free,ip=192.0.2.1",
        "d plan=free,org=1,a=1 plan=free,org=1,b=1",
        "e a=1",
    ];
    for call in calls {
        ask(&ratelimit.replica, call).await;
    }
    ratelimit.replica.envoy_client().should_rate_limit(envoy_request("d", &[])).await.unwrap_err();

    let page = ratelimit.scrape("/scrape").await;
    for line in [
        r#"rate_limit_total_hits{domain="d",key1="user"} 11"#,
        r#"rate_limit_within_limit{domain="d",key1="user"} 10"#,
        r#"rate_limit_near_limit{domain="d",key1="user"} 2"#,
        r#"rate_limit_over_limit{domain="d",key1="user"} 1"#,
        r#"rate_limit_shadow_mode{domain="d",key1="trial"} 2"#,
        r#"rate_limit_total_hits{domain="d",key1="plan_free",key2="ip_192_0_2_1"} 1"#,
        r#"rate_limit_total_hits{domain="d",key1="plan_free",key2="org"} 2"#,
        r#"rate_limit_e_domain_not_found 1"#,
        r#"should_rate_limit_error{err_type="service_error"} 1"#,
        r#"total_requests{grpc_method="ShouldRateLimit"} 8"#,
        r#"response_time_seconds_bucket{grpc_method="ShouldRateLimit",le="+Inf"} 8"#,
        r#"config_load_success 1"#,
    ] {
        assert!(
            page.body.contains(&format!("\nratelimit_service_{line}\n")),
            "{line} is not in\n{}",
            page.body
        );
    }
    assert!(page.body.contains(r#"le="0.005"}"#));
    assert_eq!(page.metric("quotaline_calls_total", &[("domain", "d")]), 6.0);
}

#[tokio::test]
async fn a_mapping_file_renames_and_drops() {
    let mappings = r#"
mappings:
- {match: ".", match_type: regex, action: drop, name: dropped}
- {match: "ratelimit.service.rate_limit.*.*.total_hits", name: "hits_$1_total", timer_type: histogram, labels: {rule: "$2"}}
"#;
    let ratelimit = Ratelimit::with(RULES)
        .file("map.yaml", mappings)
        .env("USE_PROMETHEUS=true PROMETHEUS_MAPPER_YAML=map.yaml")
        .start();
    ask(&ratelimit.replica, "d user=1^2").await;
    let page = ratelimit.scrape("/metrics").await;
    assert_eq!(page.metric("hits_d_total", &[("rule", "user")]), 2.0);
    assert!(!page.body.contains("ratelimit_"), "{}", page.body);
}

#[tokio::test]
async fn statsd_gets_each_hit_once_and_the_last_ones_at_shutdown() {
    let statsd = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let sink =
        format!("USE_STATSD=true STATSD_HOST=127.0.0.1 STATSD_PORT={}", statsd.local_addr().unwrap().port());
    let read_until = async |wanted: &str| {
        let mut text = String::new();
        while !text.contains(wanted) {
            timeout(PATIENCE, statsd.accept())
                .await
                .expect(wanted)
                .unwrap()
                .0
                .read_to_string(&mut text)
                .await
                .unwrap();
        }
        text
    };
    let name = "ratelimit.service.rate_limit.d.user.total_hits.__zone=a";
    let mut often =
        Ratelimit::with(RULES).env(&sink).env("STATS_FLUSH_INTERVAL=20ms EXTRA_TAGS=zone:a").start();
    for cost in [2, 3] {
        ask(&often.replica, &format!("d user=1^{cost}")).await;
        assert_eq!(read_until(&format!("{name}:{cost}|c\n")).await.matches(name).count(), 1);
    }
    often.replica.kill();

    let mut rarely = Ratelimit::with(RULES).env(&sink).env("STATS_FLUSH_INTERVAL=1h").start();
    ask(&rarely.replica, "d plan=free,ip=a:9|c\nb").await;
    assert!(rarely.replica.stop().success());
    let text = read_until("ratelimit.service.rate_limit.d.plan_free.ip_a_9_c_b.total_hits:1|c\n").await;
    assert!(
        text.contains("ratelimit_server.ShouldRateLimit.response_time:") && text.ends_with("|ms|@1\n"),
        "{text}"
    );
}

#[tokio::test]
async fn dogstatsd_gets_mogrified_names_with_tags() {
    let agent = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let mut ratelimit = Ratelimit::with(RULES)
        .env(&format!("USE_DOG_STATSD=true STATSD_HOST=127.0.0.1 STATSD_PORT={}", agent.local_addr().unwrap().port()))
        .env(r"STATS_FLUSH_INTERVAL=1h EXTRA_TAGS=zone:a USE_DOG_STATSD_MOGRIFIERS=hits DOG_STATSD_MOGRIFIER_HITS_NAME=limits.$2")
        .env(r"DOG_STATSD_MOGRIFIER_HITS_PATTERN=rate_limit\.(.*)\.(total_hits) DOG_STATSD_MOGRIFIER_HITS_TAGS=rule:$1")
        .start();
    ask(&ratelimit.replica, "d user=1").await;
    ratelimit.replica.stop();
    let mut datagram = Vec::with_capacity(2000);
    timeout(PATIENCE, agent.recv_buf(&mut datagram)).await.unwrap().unwrap();
    let text = String::from_utf8(datagram).unwrap();
    assert!(text.contains("\nlimits.total_hits:1|c|#zone:a,rule:d.user\n"), "{text}");
}
