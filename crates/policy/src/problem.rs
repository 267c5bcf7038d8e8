//! What is wrong with a file, in a form that every format and the settings share.

use std::fmt;

use miette::{GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, Report};
use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::Location;
use crate::quote::Quote;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
}

/// It shows on one line, as `file:line: key: message (hint)`. [`Problem::render`] quotes the line too.
#[derive(Clone, Debug)]
pub struct Problem {
    pub severity: Severity,
    pub message: String,
    pub location: Option<Location>,
    pub key: Option<String>,
    pub hint: Option<String>,
}

impl Problem {
    pub fn error(message: impl Into<String>) -> Self {
        Self { severity: Severity::Error, message: message.into(), location: None, key: None, hint: None }
    }

    pub fn warning(message: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(message) }
    }

    /// The error for a key that is none of `known`.
    pub fn unknown_key(key: &str, known: &[&str]) -> Self {
        Self::error(format!("unknown key `{key}`")).key(key).hint(suggest(key, known))
    }

    pub fn at(self, location: &Location) -> Self {
        Self { location: Some(location.clone()), ..self }
    }

    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// The message over the line at fault, for a terminal. A line that may hold a secret is not quoted.
    pub fn render(&self, colour: bool) -> String {
        let severity = match self.severity {
            Severity::Error => miette::Severity::Error,
            Severity::Warning => miette::Severity::Warning,
        };
        let mut diagnostic = MietteDiagnostic::new(&self.message).with_severity(severity);
        diagnostic.help.clone_from(&self.hint);
        let report = match self.location.as_ref().and_then(Quote::of) {
            Some(quote) => {
                let label = LabeledSpan::new_with_span(self.key.clone(), quote.marked.clone());
                Report::new(diagnostic.with_label(label)).with_source_code(quote)
            }
            None => {
                diagnostic.message = Self { hint: None, ..self.clone() }.to_string();
                Report::new(diagnostic)
            }
        };
        let theme = if colour { GraphicalTheme::unicode() } else { GraphicalTheme::unicode_nocolor() };
        let handler = GraphicalReportHandler::new_themed(theme).with_wrap_lines(false);
        let mut text = String::new();
        handler.render_report(&mut text, report.as_ref()).map_or_else(|_| self.to_string(), |()| text)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(location) = &self.location {
            write!(f, "{location}: ")?;
        }
        if let Some(key) = &self.key {
            write!(f, "{key}: ")?;
        }
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, " ({hint})"))
    }
}

impl std::error::Error for Problem {}

impl Serialize for Problem {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Problem", 6)?;
        fields.serialize_field("severity", &self.severity)?;
        fields.serialize_field("file", &self.location.as_ref().map(|at| &at.source().name))?;
        fields.serialize_field("line", &self.location.as_ref().map(Location::line))?;
        fields.serialize_field("key", &self.key)?;
        fields.serialize_field("message", &self.message)?;
        fields.serialize_field("hint", &self.hint)?;
        fields.end()
    }
}

/// Everything that was found, errors and warnings. It shows as one line for each.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    pub fn push(&mut self, problem: Problem) {
        self.0.push(problem);
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Problem> {
        self.0.iter()
    }

    pub fn has_errors(&self) -> bool {
        self.iter().any(|problem| problem.severity == Severity::Error)
    }

    /// Puts them in the order of files and lines, errors first.
    pub fn sort(&mut self) {
        self.0.sort_by_cached_key(|problem| {
            let place = problem.location.as_ref().map(|at| (at.source().name.clone(), at.span().start));
            (problem.severity == Severity::Warning, place)
        });
    }

    pub fn render(&self, colour: bool) -> String {
        self.list(|problem| problem.render(colour))
    }

    /// Showing a problem reads its whole file, and nobody reads thousands.
    fn list(&self, show: impl Fn(&Problem) -> String) -> String {
        const MOST_SHOWN: usize = 200;
        let hidden = self.0.len().saturating_sub(MOST_SHOWN);
        let rest = (hidden > 0).then(|| format!("and {hidden} more"));
        self.iter().take(MOST_SHOWN).map(show).chain(rest).collect::<Vec<_>>().join("\n")
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.list(Problem::to_string))
    }
}

impl std::error::Error for Problems {}

/// The one of `known` that `word` is most likely a misspelling of.
pub fn did_you_mean<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = known.into_iter().map(|other| (strsim::jaro_winkler(&word, other), other));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, other)| other)
}

/// A hint that names the nearest of a few `known` words, or else all of them.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    match did_you_mean(word, known.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => format!("use one of: {}", known.join(", ")),
    }
}
