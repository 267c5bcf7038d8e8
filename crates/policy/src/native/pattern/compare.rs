//! How two patterns relate, for warnings. Each test says yes only if it is sure.

use std::borrow::Cow;

use super::{Pattern, Test};
use crate::native::view::Subject;

impl Pattern {
    /// A value that should match.
    pub fn sample(&self) -> Cow<'_, [u8]> {
        match &self.test {
            Test::Exact(text) => Cow::Borrowed(text),
            Test::Wildcard(wildcard) => wildcard.sample().into(),
            Test::Regex(regex) => Cow::Borrowed(&regex.sample),
            Test::Network(network) => network.range.addr().to_string().into_bytes().into(),
            Test::Present(present) => Cow::Borrowed(if *present { b"~" } else { b"" }),
        }
    }

    /// Like `matches`, but seldom compiles a regex.
    pub fn accepts(&self, value: &[u8]) -> bool {
        !matches!(&self.test, Test::Regex(regex) if !regex.may_match(value))
            && self.matches(Subject::new(value))
    }

    /// Whether this matches all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        match (&self.test, &other.test) {
            _ if self.definition == other.definition => true,
            (_, Test::Exact(text)) => self.accepts(text),
            (_, Test::Present(false)) => false,
            (Test::Present(true), _) => !other.accepts(b""),
            (Test::Network(outer), Test::Network(inner)) => outer.range.contains(&inner.range),
            (Test::Wildcard(outer), _) => outer.is_prefix() && other.leading().starts_with(outer.leading()),
            _ => false,
        }
    }

    /// Whether no value matches both.
    pub fn excludes(&self, other: &Self) -> bool {
        match (&self.test, &other.test) {
            (Test::Exact(_), Test::Exact(_)) | (Test::Present(false), _) => !other.accepts(&self.sample()),
            (_, Test::Present(false)) => other.excludes(self),
            (Test::Exact(text), _) => !other.accepts(text) && !other.accepts(&[text, &b"/"[..]].concat()),
            (_, Test::Exact(_)) => other.excludes(self),
            (Test::Network(one), Test::Network(two)) => {
                !one.range.contains(&two.range) && !two.range.contains(&one.range)
            }
            _ => self.leading().iter().zip(other.leading()).any(|(one, two)| one != two),
        }
    }

    fn leading(&self) -> &[u8] {
        match &self.test {
            Test::Wildcard(wildcard) => wildcard.leading(),
            Test::Regex(regex) => &regex.leading,
            _ => &[],
        }
    }
}
