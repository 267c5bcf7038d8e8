use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

use super::*;

on_both!(an_alert_fires_once_across_replicas_and_its_webhook_is_retried);

type Received = Arc<Mutex<Vec<(http::request::Parts, Value)>>>;

/// A webhook that fails its first request. Gives its URL.
async fn webhook(received: Received) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://me:p%40ss@{}/hooks/s3cr3t-path", listener.local_addr().unwrap());
    let service = hyper::service::service_fn(move |request: http::Request<Incoming>| {
        let received = Arc::clone(&received);
        async move {
            let (head, body) = request.into_parts();
            let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap();
            let mut received = received.lock().unwrap();
            received.push((head, body));
            let status = if received.len() == 1 { 503 } else { 204 };
            Ok::<_, Infallible>(http::Response::builder().status(status).body(String::new()).unwrap())
        }
    });
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let builder = hyper::server::conn::http1::Builder::new();
            tokio::spawn(builder.serve_connection(TokioIo::new(socket), service.clone()));
        }
    });
    url
}

async fn an_alert_fires_once_across_replicas_and_its_webhook_is_retried(database: Database) {
    let (valkey, received) = (Valkey::start(), Received::default());
    let url = webhook(Arc::clone(&received)).await;
    let replicas = [(); 2].map(|()| {
        let builder = database.replica(&valkey).env("QUOTALINE_ALERTS__INTERVAL", "100ms");
        builder.env("QUOTALINE_ALERTS__WEBHOOK_URL", &url).start()
    });
    let deny = async |agency, calls: [u64; 2]| {
        replicas[0].check_cost("api", &search(agency), 100).await;
        for (replica, calls) in replicas.iter().zip(calls) {
            assert_eq!(replica.count_allowed("api", &search(agency), calls).await, 0);
        }
    };
    let deliveries =
        async |count| eventually("the webhook", async || received.lock().unwrap().len() >= count).await;
    deny("nearly", [2, 2]).await;
    deny("<!here>", [3, 2]).await;
    deliveries(2).await;
    deny("<!here>", [9, 9]).await;
    // By the time that a later alert has come, a second one for the first tenant would have too.
    deny("later", [3, 2]).await;
    deliveries(3).await;

    let alerted = async |agency| {
        let rows = rows(&replicas[1], "ListViolations", json!({ "tenant": agency }), "violations").await;
        assert!(rows.iter().all(|it| it["endpoint"] == "/search" && number(&it["limit"]) == 100), "{rows:?}");
        rows.iter().any(|it| it["alerted"] == true)
    };
    assert_eq!([alerted("nearly").await, alerted("<!here>").await], [false, true]);
    let received = received.lock().unwrap();
    let alerts = received.iter().map(|(_, body)| (text(&body["tenant"]), number(&body["violations"])));
    assert_eq!(Vec::from_iter(alerts), [("<!here>", 5), ("<!here>", 5), ("later", 5)]);
    let [(first, body), (retry, _)] = [&received[0], &received[1]];
    assert_eq!(body["text"], "Tenant ??here? of api was denied 5 times within 1h");
    assert_eq!(first.headers["idempotency-key"], retry.headers["idempotency-key"]);
    assert_eq!(
        (first.uri.path(), first.headers["authorization"].as_bytes()),
        ("/hooks/s3cr3t-path", &b"Basic bWU6cEBzcw=="[..])
    );
    let logs = replicas[0].logs() + &replicas[1].logs();
    assert!(logs.matches("Alert:").count() == 2 && !logs.contains("s3cr3t"), "{logs}");
}

#[tokio::test]
async fn a_flood_makes_few_rows_and_a_shutdown_writes_the_last() {
    let shadow = "[[policy]]\ndomain = 'api'\nname = 'trial'\nmode = 'shadow'\nlimits = ['0/h']";
    let ban = "[[policy]]\ndomain = 'api'\nname = 'ban'\nmatch = { agency = 'loud' }\naction = 'deny'";
    let mut replica = Replica::start(&format!("{RULES}{shadow}\n{ban}"));
    assert!(replica.check("api", &search("quiet")).await.allowed());
    for path in 0..300 {
        replica.check("api", &[("agency", "loud"), ("path", &format!("/{path}\0"))]).await;
    }
    assert!(replica.stop().success());
    replica.restart();

    let violations = rows(&replica, "ListViolations", json!({}), "violations").await;
    assert!(violations.len() <= 22, "eleven for each of two minutes at most: {violations:?}");
    assert!(violations.iter().all(|it| it["tenant"] == "loud" && it["policy"] == "ban"), "{violations:?}");
    assert_eq!(violations.iter().map(|it| number(&it["count"])).sum::<u64>(), 300);

    let first = call(&replica, "ListViolations", json!({ "page_size": 4 })).await;
    let rest = json!({ "page_token": first["next_page_token"] });
    assert_eq!(rows(&replica, "ListViolations", rest, "violations").await, violations[4..]);
}
