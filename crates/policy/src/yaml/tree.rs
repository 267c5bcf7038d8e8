//! YAML as a tree that remembers where each node stands and how each scalar was spelt.
//!
//! Serde would lose what Envoy's format depends on: `value: 007` is the text `007`, while
//! `requests_per_unit: 010` is eight, by the rules of YAML 1.1 that envoyproxy/ratelimit follows.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_saphyr::granit_parser::{Event, Options, Parser, ScalarStyle, StrInput, Tag};

use crate::report::Report;
use crate::{Location, Problem, Source};

/// A level of descriptors takes two levels of YAML.
const MAX_DEPTH: usize = 128;
/// How much aliases may repeat in all, by [`Node::weight`]: some 100,000 descriptors.
const MAX_REPEATED: usize = 16 << 20;
const NODE_WEIGHT: usize = 16;

pub(crate) type Pair<'a> = (Rc<Node<'a>>, Rc<Node<'a>>);

pub(crate) struct Node<'a> {
    pub kind: Kind<'a>,
    pub at: Range<usize>,
    /// About the bytes that this node would take with its aliases written out.
    weight: usize,
    height: usize,
}

pub(crate) enum Kind<'a> {
    Scalar(Cow<'a, str>, Meaning),
    List(Vec<Rc<Node<'a>>>),
    /// With `<<` merged in, and each key once.
    Map(Vec<Pair<'a>>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Meaning {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text,
}

impl Node<'_> {
    pub fn text(&self) -> Option<&str> {
        match &self.kind {
            Kind::Scalar(text, _) => Some(text),
            _ => None,
        }
    }

    pub fn meaning(&self) -> Option<Meaning> {
        match self.kind {
            Kind::Scalar(_, meaning) => Some(meaning),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.meaning() == Some(Meaning::Null)
    }
}

/// The first document of `source`, if it has one.
pub(crate) fn parse<'a>(
    source: &'a Arc<Source>,
    report: &mut Report,
) -> Result<Option<Rc<Node<'a>>>, Problem> {
    let mut options = Options::default();
    options.set_emit_comments(false);
    options.block_scalar_eof_without_line_feed = true;
    let events = Parser::new_from_str_with_options(&source.text, options);
    let mut reader = Reader { source, events, anchors: HashMap::default(), repeated: 0, report };
    let root = reader.next_node(0)?;
    if let Some(at) = reader.later_content() {
        let warning = Problem::warning("only the first YAML document of a file is read");
        reader.report.add(warning.hint("give each domain a file of its own"), Some(&at));
    }
    Ok(root)
}

struct Reader<'a, 'r, 'p> {
    source: &'a Arc<Source>,
    events: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node<'a>>>,
    repeated: usize,
    report: &'r mut Report<'p>,
}

impl<'a> Reader<'a, '_, '_> {
    fn error(&self, at: Range<usize>, message: impl Into<String>) -> Problem {
        Problem::error(message).at(&Location::new(self.source, at))
    }

    fn too_deep(&self, at: Range<usize>) -> Problem {
        self.error(at, format!("YAML is nested more than {MAX_DEPTH} levels deep"))
    }

    /// `None` at the end of a list, a map or the document.
    fn next_node(&mut self, depth: usize) -> Result<Option<Rc<Node<'a>>>, Problem> {
        let Some((event, at)) = self.next_event()? else { return Ok(None) };
        if depth > MAX_DEPTH {
            return Err(self.too_deep(at));
        }
        let anchor = event.anchor_id();
        let node = match event {
            Event::Alias { anchor_id, .. } => return self.repeat(anchor_id, at, depth).map(Some),
            Event::Scalar { value, style, tag, .. } => scalar(value, style, tag.as_deref(), at),
            Event::SequenceStart { .. } => self.collection(at, depth, |_, items| Ok(Kind::List(items)))?,
            Event::MappingStart { .. } => self.collection(at, depth, Self::map)?,
            _ => return Ok(None),
        };
        let node = Rc::new(node);
        self.anchors.extend(anchor.map(|anchor| (anchor, node.clone())));
        Ok(Some(node))
    }

    fn next_event(&mut self) -> Result<Option<(Event<'a>, Range<usize>)>, Problem> {
        while let Some(event) = self.events.next_event() {
            let (event, span) = event.map_err(|error| {
                let start = error.marker().byte_offset().unwrap_or(self.source.text.len());
                self.error(start..start, format!("this is not valid YAML: {}", error.info()))
            })?;
            if !matches!(event, Event::StreamStart { .. } | Event::DocumentStart { .. }) {
                return Ok(Some((event, span.byte_range().unwrap_or_default())));
            }
        }
        Ok(None)
    }

    fn later_content(&mut self) -> Option<Location> {
        loop {
            match self.next_event() {
                Ok(Some((Event::MappingStart { .. }, at))) => return Some(Location::new(self.source, at)),
                Err(problem) => return problem.location,
                Ok(Some(_)) => {}
                Ok(None) => return None,
            }
        }
    }

    fn repeat(&mut self, anchor: usize, at: Range<usize>, depth: usize) -> Result<Rc<Node<'a>>, Problem> {
        let Some(node) = self.anchors.get(&anchor) else {
            return Err(self.error(at, "this alias stands inside the node that it names"));
        };
        self.repeated += node.weight;
        if self.repeated > MAX_REPEATED {
            return Err(
                self.error(at, format!("aliases repeat more than {} MiB of YAML", MAX_REPEATED >> 20))
            );
        }
        if depth + node.height > MAX_DEPTH {
            return Err(self.too_deep(at));
        }
        Ok(node.clone())
    }

    fn collection(
        &mut self,
        at: Range<usize>,
        depth: usize,
        arrange: impl FnOnce(&mut Self, Vec<Rc<Node<'a>>>) -> Result<Kind<'a>, Problem>,
    ) -> Result<Node<'a>, Problem> {
        let mut items = Vec::new();
        while let Some(item) = self.next_node(depth + 1)? {
            items.push(item);
        }
        let weight = NODE_WEIGHT + items.iter().map(|item| item.weight).sum::<usize>();
        let height = items.iter().map(|item| item.height + 1).max().unwrap_or(0);
        Ok(Node { kind: arrange(self, items)?, at, weight, height })
    }

    /// Of two equal keys the later one counts. A map's own keys beat merged ones, and those go in order.
    fn map(&mut self, items: Vec<Rc<Node<'a>>>) -> Result<Kind<'a>, Problem> {
        let (mut pairs, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::default());
        for [key, value] in items.as_chunks().0.iter().rev() {
            match (key.text(), &value.kind) {
                (None, _) => return Err(self.error(key.at.clone(), "a key must be text")),
                (Some("<<"), Kind::List(maps)) => merged.extend(maps),
                (Some("<<"), _) => merged.push(value),
                (name, _) if seen.insert(name) => pairs.push((key.clone(), value.clone())),
                (Some(name), _) => {
                    let message = format!("`{name}` is given again further down, so this one is ignored");
                    self.report
                        .add(Problem::warning(message), Some(&Location::new(self.source, key.at.clone())));
                }
            }
        }
        pairs.reverse();
        for map in merged {
            let Kind::Map(more) = &map.kind else {
                return Err(self.error(map.at.clone(), "`<<` takes a map or a list of maps"));
            };
            pairs.extend(more.iter().filter(|(key, _)| seen.insert(key.text())).cloned());
        }
        Ok(Kind::Map(pairs))
    }
}

fn scalar<'a>(text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>, at: Range<usize>) -> Node<'a> {
    let is_text = match tag {
        Some(tag) => !matches!(tag.core_suffix(), Some("null" | "bool" | "int" | "float")),
        None => !matches!(style, ScalarStyle::Plain { .. }),
    };
    let meaning = if is_text { Meaning::Text } else { meaning_of(&text) };
    Node { weight: NODE_WEIGHT + text.len(), height: 0, kind: Kind::Scalar(text, meaning), at }
}

fn meaning_of(plain: &str) -> Meaning {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Meaning::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Meaning::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Meaning::Bool(false)
        }
        _ if plain.starts_with(|first| matches!(first, '0'..='9' | '+' | '-' | '.')) => {
            number(&plain.replace('_', "").to_ascii_lowercase()).unwrap_or(Meaning::Text)
        }
        _ => Meaning::Text,
    }
}

fn number(text: &str) -> Option<Meaning> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        _ => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    match i64::from_str_radix(digits, radix) {
        Ok(size) if !digits.starts_with(['+', '-']) => {
            Some(Meaning::Integer(if text.starts_with('-') { -size } else { size }))
        }
        _ if matches!(unsigned, ".inf" | ".nan") => text.replace('.', "").parse().ok().map(Meaning::Float),
        // Rust also reads `inf` and `1e999` as numbers; there they are text.
        _ => text.parse().ok().filter(|float: &f64| float.is_finite()).map(Meaning::Float),
    }
}
