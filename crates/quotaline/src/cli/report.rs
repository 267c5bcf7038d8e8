//! Shows problems to a person, without the secrets that a quoted line could hold.

use std::io;
use std::sync::Arc;

use quotaline_policy::{Location, Problem, Problems, Severity, Source};

use super::output;
use crate::logging::wants_colour;
use crate::wording::count;

/// More than this are mostly one mistake repeated.
const MOST_SHOWN: usize = 100;
/// Parts of words, so that a misspelt key counts too.
const SIGNS_IN_A_KEY: [&str; 7] = ["pas", "pw", "secret", "auth", "url", "valkey", "redis"];
const SIGNS_ANYWHERE: [&str; 2] = ["passw", "://"];

pub fn show_errors(problems: &Problems) {
    show(&problems.0);
    let errors = problems.iter().filter(|problem| problem.severity == Severity::Error).count();
    output::complain(&format!("The configuration is not valid: {}.", count(errors, "error", "errors")));
}

/// To standard error.
pub fn show(problems: &[Problem]) {
    let colour = wants_colour(&io::stderr());
    for problem in problems.iter().take(MOST_SHOWN) {
        let location = problem.location.as_ref().map(without_secrets);
        output::complain(&Problem { location, ..problem.clone() }.render(colour));
        output::complain("");
    }
    if problems.len() > MOST_SHOWN {
        output::complain(&format!("{} more are not shown.", problems.len() - MOST_SHOWN));
    }
}

/// Works on the text, since the file may not parse. A doubtful line is cut down to its key.
fn without_secrets(location: &Location) -> Location {
    let source = location.source();
    let start = source.text[..location.span().start].rfind('\n').map_or(0, |newline| newline + 1);
    let (before, rest) = source.text.split_at(start);
    let line = rest.lines().next().unwrap_or_default();
    let table = before.lines().rfind(|line| is_table_header(line)).unwrap_or_default();
    let is_bare_header = is_table_header(line) && !line.contains('#');
    // A file with no sign of rules may be a password or a private key that lies in a folder of them.
    let is_stray = table.is_empty() && !source.text.contains("domain");
    if is_bare_header || !(is_stray || may_hold_secret(line) || may_hold_secret(table)) {
        return location.clone();
    }
    let key = line.split_once(" =").map(|(key, _)| key.trim()).filter(|key| is_bare_key(key));
    let shown = key.map_or("(not shown)".into(), |key| format!("{key} = (not shown)"));
    let blank_lines = "\n".repeat(location.line() - 1);
    let span = blank_lines.len()..blank_lines.len() + shown.len();
    Location::new(&Arc::new(Source::new(&source.name, blank_lines + &shown)), span)
}

fn may_hold_secret(line: &str) -> bool {
    let line = line.to_lowercase();
    let key = line.split(['=', ':']).next().unwrap_or_default();
    SIGNS_IN_A_KEY.iter().any(|sign| key.contains(sign))
        || SIGNS_ANYWHERE.iter().any(|sign| line.contains(sign))
}

fn is_table_header(line: &str) -> bool {
    let code = line.split('#').next().unwrap_or_default().trim();
    code.starts_with('[') && is_bare_key(code.trim_matches(['[', ']']))
}

fn is_bare_key(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}
