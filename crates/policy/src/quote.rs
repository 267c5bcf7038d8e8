//! The one line of a source that a rendered problem shows.

use std::ops::Range;

use miette::{MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

use crate::Location;

/// A longer line is a generated file's, and would fill the screen.
const LONGEST_LINE: usize = 1000;

/// Parts of words, so that a misspelt key counts too.
const SIGNS_IN_A_KEY: [&str; 7] = ["pas", "pw", "auth", "url", "hook", "valkey", "redis"];
const SIGNS_ANYWHERE: [&str; 6] = ["://", "passw", "secret", "token", "api_key", "apikey"];
const SIGNS_OF_RULES: [&str; 3] = ["domain", crate::router::TOP_KEY, crate::poller::TOP_KEY];

pub(crate) struct Quote {
    file: String,
    /// Counted from 0.
    number: usize,
    line: String,
    /// Within `line`.
    pub marked: Range<usize>,
}

impl Quote {
    /// `None` if the line is better not shown.
    pub fn of(location: &Location) -> Option<Self> {
        let (source, span) = (location.source(), location.span());
        let start = source.text[..span.start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = source.text[start..].lines().next()?;
        let within = |offset: usize| (offset - start).min(line.len());
        (line.len() <= LONGEST_LINE && is_harmless(line, &source.text[..start], &source.text)).then(|| Self {
            file: source.name.clone(),
            number: location.line() - 1,
            line: line.to_owned(),
            marked: within(span.start)..within(span.end),
        })
    }
}

/// Settings share a file with policies, and a line that does not parse has only its text to go by.
fn is_harmless(line: &str, before: &str, file: &str) -> bool {
    let table = before.lines().rfind(|line| is_table_header(line)).unwrap_or_default();
    // A file with no sign of rules may be a password or a private key that lies in a folder of them.
    let is_stray = table.is_empty() && !SIGNS_OF_RULES.iter().any(|sign| file.contains(sign));
    let is_bare_header = is_table_header(line) && !line.contains('#');
    is_bare_header || !(is_stray || may_hold_secret(line) || may_hold_secret(table))
}

fn may_hold_secret(line: &str) -> bool {
    let line = line.to_lowercase().replace("token-bucket", "").replace("\"tokens\"", "");
    let key = line.split(['=', ':']).next().unwrap_or_default();
    SIGNS_IN_A_KEY.iter().any(|sign| key.contains(sign))
        || SIGNS_ANYWHERE.iter().any(|sign| line.contains(sign))
}

fn is_table_header(line: &str) -> bool {
    let code = line.split('#').next().unwrap_or_default().trim();
    let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    code.starts_with('[') && code.trim_matches(['[', ']']).bytes().all(is_bare)
}

impl SourceCode for Quote {
    fn read_span<'a>(
        &'a self,
        _: &SourceSpan,
        _: usize,
        _: usize,
    ) -> Result<Box<dyn SpanContents<'a> + 'a>, MietteError> {
        let (file, text) = (self.file.clone(), self.line.as_bytes());
        let whole = SourceSpan::from(0..text.len());
        Ok(Box::new(MietteSpanContents::new_named(file, text, whole, self.number, self.marked.start, 1)))
    }
}
