use super::{PATIENCE, Replica, command};

/// Runs `grpcurl -plaintext [-d REQUEST] ADDRESS WORDS...`, and gives its output or else its complaint.
pub fn grpcurl(replica: &Replica, request: Option<&str>, words: &[&str]) -> Result<String, String> {
    let patience = PATIENCE.as_secs().to_string();
    let mut grpcurl = command("grpcurl");
    grpcurl.args(["-plaintext", "-connect-timeout", &patience, "-max-time", &patience]);
    grpcurl.args(request.iter().flat_map(|json| ["-d", json]));
    let output = grpcurl.arg(replica.grpc().to_string()).args(words).output();
    let output = output.expect("grpcurl is on PATH; scripts/test installs it");
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}
