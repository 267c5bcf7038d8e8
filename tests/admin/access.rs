use http_body_util::Full;
use prost::Message;
use prost_types::FileDescriptorSet;
use prost_types::method_options::IdempotencyLevel;
use tonic::Code;
use tonic::transport::Endpoint;
use tower::ServiceExt;

use super::*;
use crate::common::{Outcome, command};

/// Every method in the protocol, and whether it may change something.
fn methods() -> Vec<(String, bool)> {
    let files = FileDescriptorSet::decode(quotaline_proto::DESCRIPTORS).unwrap().file;
    let service = files.iter().flat_map(|file| &file.service).find(|it| it.name() == "AdminService").unwrap();
    let methods = service.method.iter().map(|method| {
        let level = method.options.as_ref().map(|options| options.idempotency_level());
        (method.name().to_owned(), level != Some(IdempotencyLevel::NoSideEffects))
    });
    methods.collect()
}

/// Sends an empty message, which every method takes.
async fn over_grpc(address: std::net::SocketAddr, method: &str, token: Option<&str>) -> Code {
    let path = format!("http://{address}/quotaline.v1.AdminService/{method}");
    let mut request = http::Request::post(path).header("content-type", "application/grpc");
    if let Some(token) = token {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    let body = tonic::body::Body::new(Full::new(bytes::Bytes::from_static(&[0; 5])));
    let channel = Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy();
    let response = channel.oneshot(request.body(body).unwrap()).await.unwrap();
    tonic::Status::from_header_map(response.headers()).map_or(Code::Ok, |status| status.code())
}

#[tokio::test]
async fn every_method_needs_a_token_and_each_change_the_role_admin() {
    let replica = Replica::start(&format!("{TOKENS}{RULES}"));
    assert_eq!(methods().iter().filter(|(_, changes)| *changes).count(), 4);
    for (method, changes) in methods() {
        for (token, refusal) in [
            (None, Some((401, Code::Unauthenticated))),
            (Some(&ADMIN_TOKEN[1..]), Some((401, Code::Unauthenticated))),
            (Some(VIEWER_TOKEN), changes.then_some((403, Code::PermissionDenied))),
            (Some(ADMIN_TOKEN), None),
        ] {
            let json = token.iter().fold(request(&replica, &method, &json!({})), |request, token| {
                request.header("authorization", format!("bearer {token}"))
            });
            let answer = (json.send().await.status, over_grpc(replica.admin(), &method, token).await);
            let is_served =
                matches!(answer, (200, Code::Ok) | (400, Code::InvalidArgument) | (404, Code::NotFound));
            assert!(
                refusal.map_or(is_served, |refusal| refusal == answer),
                "{method} with {token:?}: {answer:?}"
            );
        }
        assert_eq!(over_grpc(replica.grpc(), &method, Some(ADMIN_TOKEN)).await, Code::Unimplemented);
        let on_http = HttpRequest::post(replica.http(), &format!("/v1/admin/{method}"), "{}");
        assert_eq!(on_http.send().await.status, 404);
    }
    let access = call(&replica, "GetAccess", json!({})).await;
    assert_eq!(
        ["name", "role", "database"].map(|field| text(&access[field])),
        ["support", "admin", "sqlite"]
    );
    assert!(audit(&replica).await.is_empty() && !replica.logs().contains("0123456789"));
}

#[tokio::test]
async fn without_tokens_another_web_page_cannot_drive_the_port() {
    let replica = Replica::start(RULES);
    let (address, body) = (replica.admin(), json!({ "text": allowance("acme", 1) }).to_string());
    let (ours, local, json) =
        (address.to_string(), format!("localhost:{}", address.port()), "application/json");
    let send = async |host: &str, origin: Option<&str>, media_type: &str| {
        let request = HttpRequest::post(address, "/v1/admin/PutPolicy", body.clone());
        let request = request.header("host", host).header("content-type", media_type);
        origin.iter().fold(request, |request, origin| request.header("origin", origin)).send().await.status
    };
    for (host, origin, media_type, status) in [
        (&*ours, Some("https://elsewhere.example"), json, 403),
        (&ours, Some("http://127.0.0.1:1"), json, 403),
        (&ours, Some("null"), "text/plain", 403),
        ("rebound.example", Some("http://rebound.example"), json, 403),
        ("localhost.rebound.example", None, json, 403),
        (&ours, Some(&format!("http://{ours}")), "text/plain", 415),
    ] {
        assert_eq!(send(host, origin, media_type).await, status, "{host} {origin:?} {media_type}");
    }
    assert_eq!(HttpRequest::get(address, "/v1/admin/PutPolicy").send().await.status, 405);
    assert_eq!(HttpRequest::get(address, "/").header("host", "rebound.example").send().await.status, 403);
    assert!(audit(&replica).await.is_empty());

    for (host, origin) in [(&*ours, None), (&local, Some(&*format!("http://{local}"))), ("[::1]:9", None)] {
        assert_eq!(send(host, origin, json).await, 200, "{host}");
    }
    assert_eq!(audit(&replica).await[0]["actor"], "local");
}

#[test]
fn grpcurl_finds_the_service_by_reflection() {
    let replica = Replica::start(&format!("{TOKENS}{RULES}"));
    let mut grpcurl = command("grpcurl");
    grpcurl.args([
        "-plaintext",
        "-connect-timeout",
        "60",
        "-H",
        &format!("authorization: Bearer {VIEWER_TOKEN}"),
    ]);
    grpcurl.args([&replica.admin().to_string(), "quotaline.v1.AdminService/GetAccess"]);
    Outcome::of(&mut grpcurl).expect(0, &["dashboard"]);
}
