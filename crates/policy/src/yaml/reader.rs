//! Typed values out of a YAML tree. A wrong one is reported, and reading goes on.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;

use super::tree::{Kind, Meaning, Node, Pair};
use crate::problem::suggest;
use crate::report::Report;
use crate::{Location, Problem, Source};

#[derive(Clone, Copy)]
pub(crate) struct Field<'n> {
    pub name: &'n str,
    pub key: &'n Node<'n>,
    pub value: &'n Node<'n>,
}

impl<'n> Field<'n> {
    /// The value under `name`, if this is a map that has one which is not null.
    pub fn get(self, name: &str) -> Option<Self> {
        let Kind::Map(pairs) = &self.value.kind else { return None };
        Self::all(pairs).find(|field| field.name == name && !field.value.is_null())
    }

    pub fn all(pairs: &'n [Pair<'n>]) -> impl Iterator<Item = Self> {
        pairs.iter().map(|(key, value)| Self { name: key.text().unwrap_or_default(), key, value })
    }
}

pub(crate) struct Reader<'s, 'p> {
    pub source: &'s Arc<Source>,
    pub report: Report<'p>,
}

/// The types of values. Null stands for the empty one of each.
impl Reader<'_, '_> {
    pub fn location(&self, node: &Node) -> Location {
        Location::new(self.source, node.at.clone())
    }

    pub fn add(&mut self, problem: Problem, node: &Node) {
        self.report.add(problem, Some(&self.location(node)));
    }

    pub fn expected<T: Default>(&mut self, field: Field, what: &str) -> T {
        self.add(Problem::error(format!("expected {what}")).key(field.name), field.value);
        T::default()
    }

    pub fn fields<'n>(&mut self, field: Field<'n>) -> impl Iterator<Item = Field<'n>> + use<'n> {
        Field::all(match &field.value.kind {
            Kind::Map(pairs) => pairs,
            Kind::Scalar(_, Meaning::Null) => &[],
            _ => self.expected(field, "a map of keys and values"),
        })
    }

    pub fn each<T>(&mut self, field: Field, mut read: impl FnMut(&mut Self, Field) -> T) -> Vec<T> {
        let items: &[Rc<Node>] = match &field.value.kind {
            Kind::List(items) => items,
            Kind::Scalar(_, Meaning::Null) => &[],
            _ => self.expected(field, "a list, whose items each start with `- `"),
        };
        items.iter().map(|value| read(self, Field { value, ..field })).collect()
    }

    pub fn text(&mut self, field: Field) -> String {
        match &field.value.kind {
            Kind::Scalar(_, Meaning::Null) => String::new(),
            Kind::Scalar(text, Meaning::Float(_)) => {
                self.expected(field, &format!("text, but YAML reads {text} as a float: write \"{text}\""))
            }
            Kind::Scalar(text, _) => text.to_string(),
            _ => self.expected(field, "text"),
        }
    }

    pub fn flag(&mut self, field: Field) -> bool {
        match field.value.meaning() {
            Some(Meaning::Bool(flag)) => flag,
            Some(Meaning::Null) => false,
            _ => self.expected(field, "true or false, without quotes"),
        }
    }

    pub fn choice<T: Copy>(&mut self, field: Field, choices: &[(&str, T)]) -> Option<T> {
        let word = self.text(field).replace('_', "-");
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&word));
        if choice.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            let problem = Problem::error(format!("unknown value `{word}`")).key(field.name);
            self.add(problem.hint(suggest(&word, &names)), field.value);
        }
        choice.map(|(_, value)| *value)
    }

    pub fn required<'n>(&mut self, map: Field<'n>, name: &str) -> Option<Field<'n>> {
        let field = map.get(name);
        if field.is_none() {
            self.add(Problem::error(format!("`{name}` is missing")).key(map.name), map.value);
        }
        field
    }

    /// In decimal, with or without quotes.
    pub fn whole_number(&mut self, field: Field, range: RangeInclusive<u64>) -> Option<u64> {
        let number = field.value.text().and_then(|text| text.trim().replace('_', "").parse().ok());
        let what = || format!("a whole number from {} to {}", range.start(), range.end());
        number.filter(|number| range.contains(number)).or_else(|| self.expected(field, &what()))
    }
}
