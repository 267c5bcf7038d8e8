//! Holds, Settle and limits on calls in flight, over replicas that share a Valkey.

use std::fs;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use quotaline_proto::v1::{CheckLimitRequest, SettleRequest};
use serde_json::json;
use tonic::Code;

use crate::common::{HttpRequest, Replica, Valkey, check_request, eventually, shipped};

const BUDGET: &str = r#"policy = [
  { domain = "api", name = "requests", limits = ["100/h"] },
  { domain = "api", name = "tokens", cost_key = "tokens", limits = ["1000/h"] },
]"#;

fn replicas<const N: usize>(rules: &str, valkey: &Valkey) -> [Replica; N] {
    [(); N].map(|()| Replica::with(rules).valkey(valkey).start())
}

fn hold(domain: &str) -> CheckLimitRequest {
    CheckLimitRequest { hold: true, ..check_request(domain, &[("account", "ann")]) }
}

fn hold_tokens(tokens: u64) -> CheckLimitRequest {
    CheckLimitRequest { costs: [("tokens".into(), tokens)].into(), ..hold("api") }
}

/// Sends the same call many times at once, through the replicas in turn. Gives the tickets of those allowed.
async fn at_once(replicas: &[Replica], request: &CheckLimitRequest, calls: usize) -> Vec<String> {
    let replies = join_all(replicas.iter().cycle().take(calls).map(|it| it.send(request.clone()))).await;
    assert!(replies.iter().all(|reply| reply.allowed() != reply.ticket.is_empty() && !reply.degraded));
    replies.into_iter().filter(|reply| reply.allowed()).map(|reply| reply.ticket).collect()
}

fn ending(ticket: &str) -> SettleRequest {
    SettleRequest { ticket: ticket.into(), ..Default::default() }
}

/// Whether it had been settled before.
async fn settle(replica: &Replica, request: SettleRequest) -> Result<bool, Code> {
    let reply = replica.client().settle(request).await;
    reply.map(|reply| reply.into_inner().already_settled()).map_err(|status| status.code())
}

async fn used(replica: &Replica) -> Vec<u64> {
    replica.quota("api", &[]).await.limits.iter().map(|limit| limit.used()).collect()
}

#[tokio::test]
async fn of_twenty_holds_of_400_two_start_and_settling_each_at_100_frees_600() {
    let valkey = Valkey::start();
    let [first, second, third] = &replicas(BUDGET, &valkey);
    let calls = join_all(
        [first, second]
            .map(|it| async move { at_once(std::slice::from_ref(it), &hold_tokens(400), 10).await }),
    );
    let tickets = calls.await.concat();
    assert_eq!((tickets.len(), used(first).await), (2, vec![2, 800]));
    let at = |ticket, tokens| SettleRequest { costs: [("tokens".into(), tokens)].into(), ..ending(ticket) };
    for ticket in &tickets {
        assert_eq!(settle(third, at(ticket, 100)).await, Ok(false));
        assert_eq!(settle(first, at(ticket, 0)).await, Ok(true));
    }
    assert_eq!(used(second).await, [2, 200]);

    let ticket = second.send(hold_tokens(800)).await.ticket;
    let altered =
        format!("{}{}{}", &ticket[..20], if &ticket[20..21] == "A" { "B" } else { "A" }, &ticket[21..]);
    assert_eq!(settle(first, at(&altered, 0)).await, Err(Code::NotFound));
    assert_eq!(settle(first, at(&ticket, 1500)).await, Ok(false));
    assert_eq!(used(third).await, [3, 1700]);
}

#[tokio::test]
async fn the_login_recipe_gives_100_parallel_guesses_5_tries_and_forgets_them_on_success() {
    let valkey = Valkey::start();
    let replicas: [_; 2] =
        replicas(&fs::read_to_string(shipped("examples/recipes/login.toml")).unwrap(), &valkey);
    let tries = at_once(&replicas, &hold("login"), 100).await;
    assert_eq!(tries.len(), 5);
    assert_eq!(settle(&replicas[0], ending(&tries[0])).await, Ok(false));
    assert!(!replicas[0].send(hold("login")).await.allowed());
    assert_eq!(settle(&replicas[1], SettleRequest { reset: true, ..ending(&tries[1]) }).await, Ok(false));
    for replica in &replicas {
        assert_eq!(replica.quota("login", &[("account", "ann")]).await.limits[0].used, Some(0));
    }
    assert_eq!(at_once(&replicas, &hold("login"), 100).await.len(), 5);
}

#[tokio::test]
async fn ten_in_flight_are_never_eleven_and_all_come_back_after_callers_and_a_replica_die() {
    const TTL: Duration = Duration::from_secs(30);
    let rules = r#"policy = [{ domain = "api", name = "p", limits = [{ in_flight = 10, ttl = "30s" }] }]"#;
    let valkey = Valkey::start();
    let mut replicas: [_; 3] = replicas(rules, &valkey);
    let started = Instant::now();
    let mut held = at_once(&replicas[2..], &hold("api"), 6).await;
    held.extend(at_once(&replicas, &hold("api"), 30).await);
    assert_eq!(held.len(), 10);

    // Three callers die with their tickets. Three more outlive the replica that issued theirs.
    replicas[2].kill();
    let (survivors, mut living) = (&replicas[..2], held.split_off(3));
    for _ in 0..3 {
        for (ticket, replica) in living.drain(..).zip(survivors.iter().cycle()) {
            assert_eq!(settle(replica, ending(&ticket)).await, Ok(false));
        }
        assert_eq!([used(&survivors[0]).await, used(&survivors[1]).await], [[3], [3]]);
        living = at_once(survivors, &hold("api"), 20).await;
        assert_eq!(living.len(), 7);
    }
    for ticket in &living {
        settle(&survivors[0], ending(ticket)).await.unwrap();
    }
    eventually("the dead callers' places", async || used(&survivors[0]).await == [0]).await;
    assert!(started.elapsed() >= TTL);
    used(&survivors[1]).await;
    assert_eq!(at_once(survivors, &hold("api"), 30).await.len(), 10);
}

#[tokio::test]
async fn during_an_outage_an_old_ticket_must_wait_and_a_new_one_settles_where_it_was_issued() {
    let mut valkey = Valkey::start();
    let replica =
        Replica::with(BUDGET).valkey(&valkey).env("QUOTALINE_VALKEY__FAILURE_THRESHOLD", "1").start();
    let before = replica.send(hold_tokens(400)).await.ticket;
    valkey.kill();
    assert_eq!(settle(&replica, ending(&before)).await, Err(Code::Unavailable));
    let during = replica.send(hold_tokens(600)).await;
    assert!(during.allowed() && during.degraded && !replica.send(hold_tokens(1)).await.allowed());
    let refund = SettleRequest { costs: [("tokens".into(), 100)].into(), ..ending(&during.ticket) };
    assert_eq!(settle(&replica, refund).await, Ok(false));
    assert!(replica.send(hold_tokens(500)).await.allowed());
}

#[tokio::test]
async fn holds_and_reports_work_in_json() {
    let replica = Replica::start(BUDGET);
    let post = async |path, body: serde_json::Value| {
        let request = HttpRequest::post(replica.http(), path, body.to_string());
        request.header("content-type", "application/json").send().await
    };
    let call = json!({"domain": "api", "costs": {"tokens": 400}, "hold": true, "max_wait": "1.5s", "priority": "PRIORITY_HIGH"});
    let ticket = post("/v1/check", call).await.json()["ticket"].clone();
    assert_eq!(post("/v1/settle", json!({"ticket": ticket, "costs": {"tokens": 100}})).await.status, 200);
    assert_eq!(used(&replica).await, [1, 100]);
    assert_eq!(post("/v1/settle", json!({"ticket": "made-up"})).await.status, 404);
    let reply = post("/v1/report", json!({"domain": "api", "outcome": "OUTCOME_OK", "pressure": 0.2})).await;
    assert_eq!(reply.json()["limits"][1]["policy"], "tokens");
    assert_eq!(post("/v1/report", json!({"domain": "api", "pressure": 2})).await.status, 400);
}
