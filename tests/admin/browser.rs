//! Headless Chromium, driven through ChromeDriver. Elements are found by XPath.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::text;
use crate::common::{HttpRequest, PATIENCE, Process, command};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,1000",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // The browser then ends with its driver, however that ends.
    "--remote-debugging-pipe",
];
const PAUSE: Duration = Duration::from_millis(100);

pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut driver = command("chromedriver");
        driver.arg("--port=0").env("TMPDIR", profile.path());
        let driver = Process::spawn(driver);
        let line = driver.wait_for_log("started successfully on port");
        let port = line.trim_end_matches('.').rsplit(' ').next().unwrap().parse().unwrap();
        // As root, Chromium does not start with its sandbox. Our own new folder tells who we are.
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let flags = Vec::from_iter(FLAGS.into_iter().chain(is_root.then_some("--no-sandbox")));
        let options =
            json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "ALL" } });
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        let mut browser = Self { address, session: "/session".into(), _driver: driver, _profile: profile };
        let started = browser.send("", json!({ "capabilities": { "alwaysMatch": options } })).await.unwrap();
        browser.session = format!("/session/{}", text(&started["sessionId"]));
        browser.send("/url", json!({ "url": url })).await.unwrap();
        browser
    }

    async fn send(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = HttpRequest::post(self.address, &format!("{}{path}", self.session), body.to_string())
            .send()
            .await;
        let value = reply.json()["value"].take();
        if reply.status == 200 { Ok(value) } else { Err(text(&value["message"]).into()) }
    }

    pub async fn run(&self, script: &str) -> Value {
        self.send("/execute/sync", json!({ "script": script, "args": [] })).await.unwrap()
    }

    /// Tries until `attempt` works, since a page fills itself in and replaces what has changed.
    async fn persist(&self, what: &str, attempt: impl AsyncFn() -> Result<Value, String>) {
        let deadline = Instant::now() + PATIENCE;
        while let Err(error) = attempt().await {
            if Instant::now() > deadline {
                let page = self.run("return document.body.innerText").await;
                panic!("gave up on {what}: {error}\n{}\n{:?}", text(&page), self.complaints().await);
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Gives the path of the element's commands.
    async fn find(&self, xpath: &str) -> Result<String, String> {
        let found = self.send("/element", json!({ "using": "xpath", "value": xpath })).await?;
        Ok(format!("/element/{}", text(found.as_object().unwrap().values().next().unwrap())))
    }

    async fn act(&self, xpath: &str, action: &str, body: Value) {
        let attempt =
            async || self.send(&format!("{}/{action}", self.find(xpath).await?), body.clone()).await;
        self.persist(xpath, attempt).await;
    }

    /// Waits for a `tag` whose text holds all of `texts`.
    pub async fn see(&self, tag: &str, texts: &[&str]) {
        let xpath =
            texts.iter().fold(format!("//{tag}"), |xpath, text| format!("{xpath}[contains(., '{text}')]"));
        self.persist(&xpath, async || self.find(&xpath).await.map(Value::from)).await;
    }

    /// Clicks the first link, button or the like whose text holds `label`.
    pub async fn click(&self, label: &str) {
        let xpath = format!("(//a | //button | //summary | //option)[contains(., '{label}')]");
        self.act(&xpath, "click", json!({})).await;
    }

    /// Replaces the text of the control of this name, key by key.
    pub async fn fill(&self, name: &str, text: &str) {
        let xpath = format!("//main//*[@name='{name}']");
        self.act(&xpath, "clear", json!({})).await;
        self.act(&xpath, "value", json!({ "text": text })).await;
    }

    /// Errors of scripts and of the Content-Security-Policy, without the calls that the server refused.
    pub async fn complaints(&self) -> Vec<Value> {
        let log = self.send("/se/log", json!({ "type": "browser" })).await.unwrap();
        let is_refusal =
            |it: &Value| it["source"] == "network" && text(&it["message"]).contains("/v1/admin/");
        log.as_array()
            .unwrap()
            .iter()
            .filter(|it| it["level"] == "SEVERE" && !is_refusal(it))
            .cloned()
            .collect()
    }
}
