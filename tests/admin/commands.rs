//! `quotaline admin`, as a user at a shell meets it.

use super::*;
use crate::common::{Outcome, Port, quotaline};

fn admin_as(token: &str, replica: &Replica, words: &str) -> Outcome {
    let mut command = quotaline();
    command.current_dir(replica.path("")).env("QUOTALINE_TOKEN", token).arg("admin").args(words.split(' '));
    Outcome::of(command.args(["--timeout", "60s", "--admin", &replica.admin().to_string()]))
}

#[tokio::test]
async fn a_shift_at_the_support_desk() {
    let replica = Replica::start(&format!("{TOKENS}{RULES}"));
    let admin = |words: &str| admin_as(ADMIN_TOKEN, &replica, words);
    replica.check_cost("api", &search("acme"), 100).await;
    replica.count_allowed("api", &search("acme"), 2).await;
    replica.check_cost("api", &search("\x1b[2J"), 101).await;
    replica.write("acme.toml", format!("\u{feff}{}", allowance("acme", 150).replace('\n', "\r\n")));
    replica.write("bad.toml", allowance("acme", 150).replace("limits", "limit"));

    let top =
        admin("top").expect(0, &["3      2       api     default  agency=acme path=/search", "\\u{1b}[2J"]);
    assert!(!top.stdout.contains('\x1b'));
    admin("violations api acme").expect(0, &["acme    /search", "default  100/1h"]);
    admin("put bad.toml").expect(2, &["bad.toml:6", "did you mean `limits`?"]);
    admin("put acme.toml --dry-run").expect(0, &["nothing was changed"]);
    admin("list").expect(0, &["no run-time policies"]);
    admin("put acme.toml --for 3d --reason sale --on-behalf-of desk").expect(0, &["revision 1, until 2"]);
    admin("put acme.toml --revision 0").expect(2, &["is at revision 1"]);
    assert!(admin("put acme.toml --for 2h --dry-run").expect(0, &[]).stderr.contains("replaces revision 1"));
    admin("list api").expect(0, &["api     acme  1", "support for desk"]);
    admin("list --text").expect(0, &["limits = ['150/h']\n"]);
    admin("usage api acme").expect(0, &["/search   1        2       acme    150/1h  100   50"]);
    admin("set-usage api agency=acme path=/search --used 140").expect(0, &["150/1h  100  140   10"]);
    admin("reset api agency=acme").expect(2, &["no counter is picked", "the attribute path"]);
    admin("reset api agency=rival --policy default").expect(2, &["the attribute path"]);
    admin("set-usage api agency=rival --policy default --used 1").expect(2, &["the attribute path"]);
    admin("reset api agency=acme --policy default").expect(2, &["acme overrides it", "--policy acme"]);
    admin("reset api agency=acme path=/search").expect(0, &["150/1h  140  0     150"]);
    admin("delete api acme").expect(0, &["deleted"]);
    admin("audit").expect(0, &["support for desk: put api acme until", "why: sale", "- limits = ['150/h']"]);
    let entries = admin("--json audit -n 3").expect(0, &[]).json()["entries"].take();
    assert_eq!(
        [0, 1, 2, 3].map(|index| text(&entries[index]["action"])),
        ["delete", "reset", "set-usage", ""]
    );

    admin_as("", &replica, "list").expect(2, &["a token is needed", "QUOTALINE_TOKEN"]);
    admin_as(VIEWER_TOKEN, &replica, "put acme.toml").expect(2, &["needs the role admin"]);
    replica.write("token", format!("{VIEWER_TOKEN}\r\n"));
    admin_as("", &replica, "list --token-file token").expect(0, &[]);
}

#[tokio::test]
async fn a_put_names_the_temporary_policy_that_it_ends() {
    let replica = Replica::start(&format!("{TOKENS}{RULES}"));
    replica.write("acme.toml", allowance("acme", 150));
    admin_as(ADMIN_TOKEN, &replica, "put acme.toml --until 2999-01-01T00:00Z").expect(0, &[]);
    let warning = admin_as(ADMIN_TOKEN, &replica, "put acme.toml --for 1h").expect(0, &[]).stderr;
    assert!(warning.contains("revision 1") && warning.contains("ended at 2999-01-01T00:00:00Z"), "{warning}");
}

#[test]
fn a_server_that_is_not_there_is_named() {
    let port = Port::reserve();
    let nobody = port.to_string();
    Outcome::of(quotaline().args(["admin", "--admin", &nobody, "list"]))
        .expect(2, &[&nobody, "check --admin"]);
}

#[tokio::test]
async fn the_port_speaks_tls() {
    let rcgen::CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let builder = Replica::with(&format!("[tls.admin]\ncert = 'a.crt'\nkey = 'a.key'\n{TOKENS}{RULES}"));
    let replica = builder.file("a.crt", cert.pem()).file("a.key", signing_key.serialize_pem()).start();
    admin_as(ADMIN_TOKEN, &replica, "list --tls-ca a.crt --tls-name localhost").expect(0, &["no run-time"]);
    admin_as(ADMIN_TOKEN, &replica, "list").expect(2, &[]);
}
