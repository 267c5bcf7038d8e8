//! Follows the docs as a reader would: loads their configurations, runs their commands, opens their links.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use regex::{Captures, Regex};
use tempfile::TempDir;

use super::pages::{Block, Page, pages};
use super::{problems, read};
use crate::common::{BINARY, Envoy, Outcome, Port, Process, Replica, command, shipped, wait_for};

/// Commands that install or build something, need an engine that tests lack, or have tests of their own.
const NOT_RUN: [&str; 12] = [
    "benches/run",
    "caddy ",
    "cargo add ",
    "cargo install ",
    "docker ",
    "pip ",
    "python ",
    "scripts/",
    "sudo ",
    "traefik ",
    // The gateways and the sample devices that the commands above would have started.
    "127.0.0.1:8000",
    "127.0.0.1:9100",
];

/// Moves the default ports, and makes a denial a success.
const PRELUDE: &str = r#"set -eo pipefail
quotaline() {
  case $1 in
    serve) exec "$BINARY" "$@" ;;
    check | status) "$BINARY" "$@" --grpc "$QUOTALINE_LISTEN__GRPC" || [[ $? == 1 ]] ;;
    admin) "$BINARY" "$@" --admin "$QUOTALINE_LISTEN__ADMIN" ;;
    *) "$BINARY" "$@" ;;
  esac
}
curl() {
  local status
  status=$(command curl --silent --noproxy '*' --output reply --write-out '%{http_code}' "$@")
  [[ $status == 200 || $status == 429 ]] || ! cat reply
}
"#;

#[test]
fn every_configuration_loads() {
    let mut faults = Vec::new();
    for page in pages() {
        for block in page.blocks.iter().filter(|block| block.is_configuration(&block.language)) {
            let errors = problems(&format!("example.{}", block.language), &block.text).into_iter();
            // The reader's own certificates and secrets.
            let is_absent =
                |message: &str| ["No such file", "is not set"].iter().any(|it| message.contains(it));
            faults
                .extend(errors.filter(|it| !is_absent(&it.message)).map(|it| format!("{}: {it}", page.path)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_link_leads_somewhere_and_the_readme_lists_every_page() {
    let (link, readme) = (Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap(), read("README.md"));
    let mut faults = Vec::new();
    for page in pages() {
        if page.path != "README.md" && !readme.contains(&format!("]({})", page.path)) {
            faults.push(format!("the README does not list {}", page.path));
        }
        for found in link.captures_iter(&page.prose) {
            let path = match &found[1] {
                "" => page.path.clone(),
                path => Path::new(&page.path).with_file_name(path).display().to_string(),
            };
            let has = |anchor: &str| Page::read(path.clone()).anchors().any(|it| it == anchor);
            if !shipped(&path).exists() || !found.get(2).is_none_or(|anchor| has(anchor.as_str())) {
                faults.push(format!("{}: {}", page.path, &found[0]));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_command_works() {
    let mut count = 0;
    for page in pages() {
        let mut terminal = Terminal::new();
        for block in &page.blocks {
            terminal.save(block);
            for line in block.commands().iter().filter(|line| !NOT_RUN.iter().any(|it| line.contains(it))) {
                println!("{}: {line}", page.path);
                terminal.run(line);
                count += 1;
            }
        }
    }
    assert!(count > 20, "only {count} commands were found");
}

/// One page's commands, in a folder that looks like the repository.
struct Terminal {
    folder: TempDir,
    admin: Port,
    server: Option<Replica>,
    envoy: Option<Envoy>,
    /// What a server starts with if the page starts none: its latest policies, or else the example.
    rules: &'static str,
}

impl Terminal {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        for entry in ["config.example.toml", "deploy", "examples", "proto"] {
            symlink(shipped(entry), folder.path().join(entry)).unwrap();
        }
        fs::write(folder.path().join("jwt-secret"), "s".repeat(32)).unwrap();
        fs::write(folder.path().join("rules.toml"), "policy = { domain = 'api', name = 'all', limits = [] }")
            .unwrap();
        Self {
            folder,
            admin: Port::reserve(),
            server: None,
            envoy: None,
            rules: "--config config.example.toml",
        }
    }

    /// Keeps a configuration for the commands that follow. Not one that names another server.
    fn save(&mut self, block: &Block) {
        if block.is_configuration(&block.language)
            && !["://", "valkey"].iter().any(|it| block.text.contains(it))
        {
            fs::write(self.folder.path().join(format!("latest.{}", block.language)), &block.text).unwrap();
            if block.text.contains("[[policy]]") {
                self.rules = "--config latest.toml";
            }
        }
    }

    fn run(&mut self, line: &str) {
        let line = line.replace("cargo run --release --", "quotaline").replace("target/release/", "");
        let line =
            line.replace(r#""ticket": "...""#, &format!(r#""ticket": {}"#, self.last_reply()["ticket"]));
        self.provide_files(&line);
        if line.contains("quotaline serve") {
            self.serve(&line);
        } else if let Some(bootstrap) = line.strip_prefix("envoy -c ") {
            self.envoy = Some(Envoy::start_shipped(bootstrap, self.server.as_ref().expect("a server")));
        } else if line.contains(":10000") && self.envoy.is_none() {
            // That of Compose, which `deployments` tests.
        } else {
            if self.server.is_none() {
                self.serve(&format!("quotaline serve {}", self.rules));
            }
            let server = self.server.as_ref().unwrap();
            let mut shell = self.shell(
                &self.move_ports(&line, server),
                [server.grpc(), server.http()].map(|it| it.to_string()),
            );
            Outcome::of(&mut shell).expect(0, &[]);
        }
    }

    /// What `curl` last received, if that is JSON.
    fn last_reply(&self) -> serde_json::Value {
        serde_json::from_slice(&fs::read(self.folder.path().join("reply")).unwrap_or_default())
            .unwrap_or_default()
    }

    /// A file that a command names, and that is not there, is the page's latest in that language.
    fn provide_files(&self, line: &str) {
        for found in Regex::new(r"[^>] ([\w-]+\.(toml|yaml|json))\b").unwrap().captures_iter(line) {
            let [named, latest] =
                [&found[1], &format!("latest.{}", &found[2])].map(|it| self.folder.path().join(it));
            if !named.exists() && latest.exists() {
                fs::copy(latest, named).unwrap();
            }
        }
    }

    fn serve(&mut self, line: &str) {
        assert!(!line.contains("://"), "a test cannot start a server that names another");
        self.server = None;
        let (grpc, http) = (Port::reserve(), Port::reserve());
        let in_foreground = line.split(['&', '#']).next().unwrap();
        let process = Process::spawn(self.shell(in_foreground, [&grpc, &http].map(Port::to_string)));
        self.server
            .insert(Replica::from_parts(process, grpc, http, TempDir::new().unwrap()))
            .wait_until_listening();
        wait_for("the admin port", || self.admin.is_listening().then_some(()));
    }

    fn move_ports(&self, line: &str, server: &Replica) -> String {
        let address = Regex::new(r"(?:127\.0\.0\.1|localhost):(\d+)").unwrap();
        assert!(!line.contains("curl ") || address.is_match(line), "a test calls only its own servers");
        let moved = address.replace_all(line, |found: &Captures| match found[1].parse().unwrap() {
            8081 => server.grpc().to_string(),
            8080 => server.http().to_string(),
            6070 => self.admin.to_string(),
            port => self.envoy.as_ref().expect("a server on that port").address(port).to_string(),
        });
        moved.into()
    }

    fn shell(&self, line: &str, [grpc, http]: [String; 2]) -> std::process::Command {
        let mut shell = command("bash");
        shell.current_dir(&self.folder).arg("-c").arg(format!("{PRELUDE}{line}"));
        shell.envs([("BINARY", BINARY), ("IMAGE", "image"), ("QUOTALINE_STATE_DIR", "state")]);
        shell.envs([("QUOTALINE_LISTEN__GRPC", grpc), ("QUOTALINE_LISTEN__HTTP", http)]);
        shell.env("QUOTALINE_LISTEN__ADMIN", self.admin.to_string());
        shell
    }
}
