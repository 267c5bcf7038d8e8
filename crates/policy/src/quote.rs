//! The one line of a source that a rendered problem shows.

use std::ops::Range;

use miette::{MietteError, MietteSpanContents, SourceCode, SourceSpan, SpanContents};

use crate::Location;

/// A longer line is a generated file's, and would fill the screen.
const LONGEST_LINE: usize = 1000;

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
        (line.len() <= LONGEST_LINE && !may_hold_secret(line)).then(|| Self {
            file: source.name.clone(),
            number: location.line() - 1,
            line: line.to_owned(),
            marked: within(span.start)..within(span.end),
        })
    }
}

/// Settings share a file with policies, and a line that does not parse has no key to go by.
fn may_hold_secret(line: &str) -> bool {
    let line = line.to_ascii_lowercase();
    let line = line.replace("token-bucket", "").replace("\"tokens\"", "");
    ["://", "password", "secret", "token"].iter().any(|sign| line.contains(sign))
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
