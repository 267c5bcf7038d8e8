//! Real nginx, Caddy and Traefik, each with its shipped configuration.

use std::fs;

use http::Method;
use tempfile::TempDir;

use crate::common::{HttpRequest, Port, Process, Replica, WebServer, command, eventually, shipped};

const RULES: &str = r#"
[domain.api.forward_auth]
attributes = { key = "header:x-api-key" }

[[policy]]
domain = "api"
name = "limited"
per = ["method", "host", "path", "address", "key"]
limits = ["2/h"]

[[policy]]
domain = "api"
name = "open"
match = { path = "/open/**" }
action = "exempt"
"#;

/// All that nginx needs around the shipped file to run as any user, in one process.
const NGINX_MAIN: &str = "
user daemon; daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off; types { text/html html; }
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp; uwsgi_temp_path tmp; scgi_temp_path tmp;
    include quotaline.conf;
}";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Nginx,
    Caddy,
    Traefik,
}

struct Stack {
    _gateway: Process,
    port: Port,
    replica: Replica,
    application: WebServer,
    _folder: TempDir,
}

impl Stack {
    /// `edit` changes the shipped text, whose addresses then all move to ours on loopback.
    async fn start(kind: Kind, edit: impl Fn(String) -> String) -> Self {
        let (replica, application) = (Replica::start(RULES), WebServer::start("the application").await);
        let (port, folder) = (Port::reserve(), TempDir::new().unwrap());
        let (program, arguments, listen) = match kind {
            Kind::Nginx => {
                ("nginx", "-p . -e stderr -c nginx.conf", ("listen 8000", format!("listen {port}")))
            }
            Kind::Caddy => ("caddy", "run", (":8000 {", format!(":{} {{\nbind 127.0.0.1", port.number()))),
            Kind::Traefik => ("traefik", "--configFile traefik.yaml", ("\":8000\"", format!("\"{port}\""))),
        };
        for file in fs::read_dir(shipped("deploy").join(program)).unwrap().map(Result::unwrap) {
            let text = edit(fs::read_to_string(file.path()).unwrap())
                .replace("127.0.0.1:8080", &replica.http().to_string())
                .replace("127.0.0.1:3000", &application.address().to_string())
                .replace(listen.0, &listen.1);
            fs::write(folder.path().join(file.file_name()), text).unwrap();
        }
        fs::write(folder.path().join("nginx.conf"), NGINX_MAIN).unwrap();
        let mut gateway = command(program);
        gateway.args(arguments.split(' ')).current_dir(&folder);
        gateway.envs(["XDG_DATA_HOME", "XDG_CONFIG_HOME"].map(|name| (name, folder.path())));
        let mut gateway = Process::spawn(gateway);
        gateway.wait_until_listening(&port);
        let stack = Self { _gateway: gateway, port, replica, application, _folder: folder };
        eventually("the gateway's routes", async || stack.get("/open/").send().await.status == 200).await;
        stack
    }

    fn get(&self, path: &str) -> HttpRequest {
        HttpRequest::get(self.port.address(), path)
            .header("host", "Shop.Example:8000")
            .header("x-api-key", "k")
    }

    /// What the counter of a request from [`Self::get`] has been charged.
    async fn used(&self, method: &str, path: &str) -> u64 {
        let attributes = [
            ("method", method),
            ("host", "shop.example"),
            ("path", path),
            ("address", "127.0.0.1"),
            ("key", "k"),
        ];
        self.replica.quota("api", &attributes).await.limits[0].used()
    }
}

async fn limits_requests(kind: Kind, status_while_down: u16) {
    let mut stack = Stack::start(kind, |text| text).await;
    let open = stack.get("/open/page").send().await;
    assert_eq!((open.status, open.header("x-ratelimit-limit"), open.header("ratelimit")), (200, None, None));

    for (used, remaining) in [(1, "1"), (2, "0")] {
        let reply = stack.get("/a.html?page=1").send().await;
        assert_eq!((reply.status, &*reply.body), (200, "the application"));
        assert_eq!(reply.header("x-ratelimit-remaining"), (kind != Kind::Traefik).then_some(remaining));
        assert_eq!(stack.used("GET", "/a.html").await, used);
    }
    let served = stack.application.requests();
    let denied = stack.get("/a.html").send().await;
    assert_eq!((denied.status, denied.header("content-type")), (429, Some("application/json")));
    let wait: u64 = denied.header("retry-after").unwrap().parse().unwrap();
    assert!((3000..=3600).contains(&wait), "{wait}");
    assert_eq!(denied.json()["retry_after_seconds"], wait);
    assert_eq!(denied.header("ratelimit-policy"), Some(r#""limited";q=2;w=3600"#));
    assert_eq!(denied.header("x-quotaline-body"), None);

    nothing_that_a_client_sends_frees_it(&stack).await;
    assert_eq!(stack.application.requests(), served);

    for expected in [200, 200, 429] {
        let post =
            HttpRequest::post(stack.port.address(), "/a.html", "a body").header("host", "shop.example");
        assert_eq!(post.header("x-api-key", "k").send().await.status, expected);
    }
    assert_eq!(stack.used("POST", "/a.html").await, 2);

    stack.replica.kill();
    assert_eq!(stack.get("/a.html").send().await.status, status_while_down);
    stack.replica.restart();
    assert_eq!(stack.get("/b").method(Method::PUT).send().await.status, 200);
    assert_eq!(stack.used("PUT", "/b").await, 1);
}

/// The limit on `/a.html` is spent.
async fn nothing_that_a_client_sends_frees_it(stack: &Stack) {
    for (name, value) in [
        ("x-forwarded-uri", "/open/page"),
        ("x-forwarded-host", "other.example"),
        ("x-forwarded-method", "PUT"),
        ("x-forwarded-for", "203.0.113.7"),
        ("x_forwarded_for", "203.0.113.7"),
        ("x-real-ip", "203.0.113.7"),
        ("forwarded", "for=203.0.113.7;host=other.example"),
        ("x-original-uri", "/open/page"),
        ("x-api-key", "a second key"),
        ("connection", "x-forwarded-uri, x-forwarded-host, x-forwarded-method, x-forwarded-for"),
    ] {
        assert_eq!(stack.get("/a.html").header(name, value).send().await.status, 429, "{name}");
    }
    for path in [
        "//a.html",
        "/%61.html",
        "/open/../a.html",
        "/open/%2e%2e/a.html",
        "/a.html?/open/",
        "http://shop.example/a.html",
    ] {
        assert_eq!(stack.get(path).send().await.status, 429, "{path}");
    }
    // More headers than Quotaline reads are a fault, and no way through.
    let crowded = (0..150)
        .fold(stack.get("/a.html"), |request, at| request.header(&format!("x-{at}"), "x".repeat(100)));
    assert!(crowded.send().await.status >= 400);
}

#[tokio::test]
async fn nginx_limits_requests_and_fails_open() {
    limits_requests(Kind::Nginx, 200).await;
}

#[tokio::test]
async fn caddy_limits_requests_and_fails_closed() {
    limits_requests(Kind::Caddy, 502).await;
}

#[tokio::test]
async fn traefik_limits_requests_and_fails_closed() {
    limits_requests(Kind::Traefik, 500).await;
}

#[tokio::test]
async fn nginx_charges_a_redirected_request_once_keeps_its_own_403_and_can_fail_closed() {
    let more = "location /app/ { try_files /none /index.php; } location /private { deny all; } location / {";
    let edit = |text: String| {
        text.replace("location / {", more).replace("error_page 502 504 = @quotaline_down;", "")
    };
    let mut stack = Stack::start(Kind::Nginx, edit).await;
    assert_eq!(stack.get("/app/page").send().await.status, 200);
    assert_eq!(stack.used("GET", "/app/page").await, 1);
    assert_eq!(stack.get("/private").send().await.status, 403);
    stack.replica.kill();
    assert_eq!(stack.get("/a").send().await.status, 500);
}
