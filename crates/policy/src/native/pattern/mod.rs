//! One pattern of `match`.

mod compare;
mod expression;
mod network;
mod wildcard;

use self::expression::Expression;
use self::network::Network;
pub use self::network::{parse_address, parse_network};
pub(super) use self::wildcard::Captures;
use self::wildcard::Wildcard;
use super::keys::Key;
use super::names::{AttributeId, Names};
use super::path::PathStyle;
use super::view::Subject;
use crate::{PatternDef, Problem};

/// How closely a pattern describes what it matches. The greater wins among rivals.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Specificity {
    Presence,
    Regex,
    /// The bytes of plain text in a prefix or wildcard, or the bits of a network.
    Partial(usize),
    Exact,
}

/// Where a pattern stands.
pub(super) struct Context<'a> {
    pub names: &'a mut Names,
    /// Set if the attribute is `path`.
    pub path: Option<PathStyle>,
    /// Whether matching can only hold a caller back, as it does not for an exemption or an override.
    pub restricts: bool,
}

impl Context<'_> {
    fn literal(&self, text: &str) -> Box<[u8]> {
        self.path.map_or_else(|| text.as_bytes().into(), |style| style.literal(text).into())
    }

    fn exact(&self, text: &str) -> Test {
        let strip = self.path.is_some_and(|style| style.ignore_trailing_slash) && text != "/";
        Test::Exact(self.literal(text.strip_suffix('/').filter(|_| strip).unwrap_or(text)))
    }
}

#[derive(Debug)]
pub(super) struct Pattern {
    pub definition: PatternDef,
    pub specificity: Specificity,
    test: Test,
}

#[derive(Debug)]
enum Test {
    Exact(Box<[u8]>),
    Wildcard(Wildcard),
    Regex(Box<Expression>),
    Network(Network),
    /// An empty value counts as absent, so that an empty header is no way round a rule for the absent.
    Present(bool),
}

impl Pattern {
    pub fn new(definition: &PatternDef, context: &mut Context) -> Result<Self, Box<Problem>> {
        let is_special = |c| c == '*' || (context.path.is_some() && matches!(c, '{' | '}'));
        let test = match definition {
            PatternDef::Text(text) if text.contains(is_special) => {
                Test::Wildcard(Wildcard::new(text, context)?)
            }
            PatternDef::Text(text) | PatternDef::Exact(text) => context.exact(text),
            PatternDef::Prefix(text) => Test::Wildcard(Wildcard::prefix(context.literal(text))),
            PatternDef::Regex(text) => {
                let ignore_case = context.path.is_some_and(|style| style.ignore_case);
                Test::Regex(Box::new(Expression::new(text, ignore_case)?))
            }
            PatternDef::Cidr(text) => Test::Network(Network::new(text, context.restricts)?),
            PatternDef::Present(present) => Test::Present(*present),
        };
        let specificity = match &test {
            Test::Exact(_) => Specificity::Exact,
            Test::Wildcard(wildcard) => Specificity::Partial(wildcard.literals().map(<[u8]>::len).sum()),
            Test::Network(network) => Specificity::Partial(network.range.prefix_len().into()),
            Test::Regex(_) => Specificity::Regex,
            Test::Present(_) => Specificity::Presence,
        };
        Ok(Self { definition: definition.clone(), specificity, test })
    }

    pub fn matches(&self, subject: Subject) -> bool {
        match &self.test {
            Test::Exact(text) => **text == *subject.bytes,
            Test::Wildcard(_) => self.capture(subject, &mut Captures::new()),
            Test::Regex(regex) => {
                regex.matches(subject.bytes) || subject.with_slash.is_some_and(|path| regex.matches(path))
            }
            Test::Network(network) => network.matches(subject.bytes),
            Test::Present(present) => subject.bytes.is_empty() != *present,
        }
    }

    /// Says whether this is a wildcard that matches, and if so leaves its segments in `captures`.
    pub fn capture<'v>(&self, subject: Subject<'v>, captures: &mut Captures<'v>) -> bool {
        let Test::Wildcard(wildcard) = &self.test else { return false };
        wildcard.matches(subject.bytes, captures)
            || subject.with_slash.is_some_and(|path| wildcard.matches(path, captures))
    }

    pub fn captured(&self) -> impl Iterator<Item = AttributeId> {
        let wildcard = if let Test::Wildcard(wildcard) = &self.test { Some(wildcard) } else { None };
        wildcard.into_iter().flat_map(Wildcard::captured)
    }

    pub fn matches_absent(&self) -> bool {
        matches!(self.test, Test::Present(false))
    }

    /// What was written, which is also the value of `route`.
    pub fn text(&self) -> &str {
        use PatternDef::{Cidr, Exact, Prefix, Present, Regex, Text};
        match &self.definition {
            Text(text) | Exact(text) | Prefix(text) | Regex(text) | Cidr(text) => text,
            Present(_) => "**",
        }
    }

    /// Of each of these lists, which are at least one, some key holds of every value that matches.
    pub fn needs(&self) -> Vec<Vec<Key>> {
        const MOST: usize = 4;
        let mut texts = match &self.test {
            Test::Exact(text) => return vec![vec![Key::Equals(text.clone())]],
            Test::Network(network) => return vec![vec![network.key()]],
            Test::Wildcard(wildcard) => wildcard.literals().map(|text| vec![text.to_vec()]).collect(),
            Test::Regex(regex) => regex.required.clone(),
            Test::Present(_) => Vec::new(),
        };
        if texts.is_empty() {
            return vec![vec![Key::Anything]];
        }
        texts.sort_by_key(|choices| std::cmp::Reverse(choices.iter().map(Vec::len).min()));
        texts
            .iter()
            .take(MOST)
            .map(|choices| choices.iter().map(|text| Key::contains(text)).collect())
            .collect()
    }
}
