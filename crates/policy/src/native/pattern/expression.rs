//! `{ regex = }`: matched on bytes, with `.` for any byte, so that no value slips past it.

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use crate::Problem;

/// An expression of up to this many states is far inside the size limit of `regex`, so it can wait to be
/// compiled until a call needs it. Compiling 10,000 takes seconds; parsing them does not.
const SURELY_COMPILES: usize = 5000;

#[derive(Debug)]
pub(super) struct Expression {
    text: String,
    ignore_case: bool,
    compiled: OnceLock<Regex>,
    /// A match holds a text of each of these lists, in some case. None is empty.
    pub required: Vec<Vec<Vec<u8>>>,
    /// What every value that matches starts with.
    pub leading: Vec<u8>,
    /// A value that matches, unless assertions such as `\b` stand in the way.
    pub sample: Vec<u8>,
}

impl Expression {
    pub fn new(text: &str, ignore_case: bool) -> Result<Self, Box<Problem>> {
        let mut parser = ParserBuilder::new();
        parser.unicode(false).utf8(false).dot_matches_new_line(true).case_insensitive(ignore_case);
        let tree = parser.build().parse(text).map_err(|error| syntax_problem(&error))?;
        let compiled = OnceLock::new();
        if states(&tree) > SURELY_COMPILES {
            let regex = compile(text, ignore_case).map_err(|_| {
                Problem::error("the regex is too large").hint("lower the counts in {...}, or use `+`")
            })?;
            compiled.get_or_init(|| regex);
        }
        let (required, leading, sample) = (required(&tree), leading(&tree, ignore_case), sample(&tree));
        Ok(Self { text: text.to_owned(), ignore_case, compiled, required, leading, sample })
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        let build = || compile(&self.text, self.ignore_case).expect("a small regex that parses compiles");
        self.compiled.get_or_init(build).is_match(value)
    }

    /// Rules out most short values without compiling anything.
    pub fn may_match(&self, value: &[u8]) -> bool {
        let holds = |text: &Vec<u8>| value.windows(text.len()).any(|part| part.eq_ignore_ascii_case(text));
        self.required.iter().all(|choices| choices.iter().any(holds))
    }
}

fn compile(text: &str, ignore_case: bool) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).unicode(false).dot_matches_new_line(true).case_insensitive(ignore_case).build()
}

fn syntax_problem(error: &regex_syntax::Error) -> Problem {
    let cause = match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        other => other.to_string(),
    };
    Problem::error(format!("invalid regex: {cause}")).hint(
        "the syntax is Rust's `regex`: no look-around or back-references, and (?u) before Unicode classes",
    )
}

/// A generous estimate of the size of the automaton.
fn states(tree: &Hir) -> usize {
    let inner = tree.kind().subs().iter().map(states).fold(1, usize::saturating_add);
    match tree.kind() {
        HirKind::Literal(text) => text.0.len(),
        HirKind::Class(Class::Bytes(class)) => class.ranges().len(),
        HirKind::Class(Class::Unicode(class)) => class.ranges().len() * 32,
        HirKind::Repetition(repeat) => inner.saturating_mul(repeat.max.unwrap_or(repeat.min).max(1) as usize),
        _ => inner,
    }
}

/// The letter that a class such as `[Aa]` stands for.
fn letter(tree: &Hir) -> Option<u8> {
    let HirKind::Class(Class::Bytes(class)) = tree.kind() else { return None };
    let [upper, lower] = class.ranges() else { return None };
    let single = upper.len() == 1 && lower.len() == 1;
    (single && upper.start().to_ascii_lowercase() == lower.start()).then_some(lower.start())
}

fn sequence(tree: &Hir) -> &[Hir] {
    if let HirKind::Concat(parts) = tree.kind() { parts } else { std::slice::from_ref(tree) }
}

fn required(tree: &Hir) -> Vec<Vec<Vec<u8>>> {
    let mut lists = Vec::new();
    let mut run = Vec::new();
    for part in sequence(tree) {
        if let HirKind::Literal(text) = part.kind() {
            run.extend_from_slice(&text.0);
        } else if let Some(letter) = letter(part) {
            run.push(letter);
        } else {
            lists.push(vec![std::mem::take(&mut run)]);
            lists.extend(required_inside(part));
        }
    }
    lists.push(vec![run]);
    lists.retain(|choices| !choices.iter().any(Vec::is_empty));
    lists
}

fn required_inside(part: &Hir) -> Vec<Vec<Vec<u8>>> {
    let longest = |branch| required(branch).into_iter().max_by_key(|list| list.iter().map(Vec::len).min());
    match part.kind() {
        HirKind::Capture(group) => required(&group.sub),
        HirKind::Repetition(repeat) if repeat.min > 0 => required(&repeat.sub),
        HirKind::Alternation(branches) => {
            let lists: Option<Vec<_>> = branches.iter().map(longest).collect();
            lists.map(|lists| lists.concat()).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

fn leading(tree: &Hir, ignore_case: bool) -> Vec<u8> {
    let [first, rest @ ..] = sequence(tree) else { return Vec::new() };
    let texts = rest.iter().map_while(|part| match part.kind() {
        HirKind::Literal(text) => Some(text.0.to_vec()),
        _ => letter(part).filter(|_| ignore_case).map(|letter| vec![letter]),
    });
    if *first.kind() == HirKind::Look(Look::Start) { texts.flatten().collect() } else { Vec::new() }
}

fn sample(tree: &Hir) -> Vec<u8> {
    match tree.kind() {
        HirKind::Literal(text) => text.0.to_vec(),
        HirKind::Class(Class::Bytes(class)) => class.ranges().last().map(|it| it.end()).into_iter().collect(),
        HirKind::Class(Class::Unicode(class)) => {
            class.ranges().last().map(|it| it.end().to_string().into_bytes()).unwrap_or_default()
        }
        HirKind::Repetition(repeat) if repeat.min == 0 => Vec::new(),
        HirKind::Repetition(repeat) => sample(&repeat.sub).repeat(repeat.min as usize),
        HirKind::Alternation(branches) => branches.first().map(sample).unwrap_or_default(),
        other => other.subs().iter().flat_map(sample).collect(),
    }
}
