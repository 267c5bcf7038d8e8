//! Typed values out of a TOML document. A wrong one is reported, and reading goes on.

use std::ops::Range;
use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::problem::suggest;
use crate::{Located, Location, Problem, Problems, Source};

/// A value with the key that it stands under.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub key: &'a str,
    pub value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Field<'a> {
    pub fn of(table: &'a DeTable<'a>, key: &'a str) -> Option<Self> {
        table.get(key).map(|value| Self { key, value })
    }

    pub fn all(table: &'a DeTable<'a>) -> impl Iterator<Item = Self> {
        table.iter().map(|(key, value)| Self { key: key.get_ref(), value })
    }

    /// The items of a list. A single value stands for a list of one.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let items = self.value.get_ref().as_array().map_or(std::slice::from_ref(self.value), |list| list);
        items.iter().map(move |value| Self { value, ..self })
    }
}

pub(super) struct Reader<'a> {
    pub source: &'a Arc<Source>,
    pub problems: &'a mut Problems,
}

impl Reader<'_> {
    pub fn location(&self, span: Range<usize>) -> Location {
        Location::new(self.source, span)
    }

    pub fn located<T>(&self, field: Field, value: T) -> Located<T> {
        Located { value, location: self.location(field.value.span()) }
    }

    pub fn report(&mut self, field: Field, message: impl Into<String>, hint: impl Into<String>) {
        let location = self.location(field.value.span());
        self.problems.push(Problem::error(message).at(&location).key(field.key).hint(hint));
    }

    pub fn wrong_type(&mut self, field: Field, expected: &str, hint: impl Into<String>) {
        let found = field.value.get_ref().type_str();
        self.report(field, format!("expected {expected}, but the value's type is {found}"), hint);
    }

    /// Says whether all keys are known.
    pub fn check_keys(&mut self, table: &DeTable, known: &[&str]) -> bool {
        let before = self.problems.0.len();
        for key in table.keys().filter(|key| !known.contains(&key.get_ref().as_ref())) {
            let location = self.location(key.span());
            self.problems.push(Problem::unknown_key(key.get_ref(), known).at(&location));
        }
        self.problems.0.len() == before
    }

    pub fn table<'a>(&mut self, field: Field<'a>, hint: &str) -> Option<&'a DeTable<'a>> {
        let table = field.value.get_ref().as_table();
        if table.is_none() {
            self.wrong_type(field, "a table", hint);
        }
        table
    }

    pub fn text<'a>(&mut self, field: Field<'a>) -> Option<&'a str> {
        let text = field.value.get_ref().as_str();
        if text.is_none() {
            self.wrong_type(field, "text", "write it in quotes");
        }
        text
    }

    /// Text that names a domain, a policy, an attribute or a cost.
    pub fn name(&mut self, field: Field) -> Option<String> {
        let name = self.text(field)?;
        self.check_name(field, name);
        Some(name.to_owned())
    }

    pub fn check_name(&mut self, field: Field, name: &str) {
        const MAX_NAME_BYTES: usize = 256;
        let sound = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        if !sound || name.trim() != name {
            let hint = format!("use 1 to {MAX_NAME_BYTES} bytes of printable text, with no space around it");
            self.report(field, format!("{name:?} cannot be a name"), hint);
        }
    }

    pub fn boolean(&mut self, field: Field) -> Option<bool> {
        let boolean = field.value.get_ref().as_bool();
        if boolean.is_none() {
            self.wrong_type(field, "true or false", "write it without quotes");
        }
        boolean
    }

    pub fn integer<T: TryFrom<i64>>(&mut self, field: Field) -> Option<T> {
        let Some(digits) = field.value.get_ref().as_integer() else {
            self.wrong_type(field, "a whole number", "write digits, without quotes");
            return None;
        };
        let number = i64::from_str_radix(digits.as_str(), digits.radix()).ok();
        let number = number.and_then(|number| T::try_from(number).ok());
        if number.is_none() {
            self.report(field, "the number is out of range", "use a number from 0 to 10^15");
        }
        number
    }

    /// One of a few words, in any case and with `_` for `-`.
    pub fn choice<T: Copy>(&mut self, field: Field, choices: &[(&str, T)]) -> Option<T> {
        let text = self.text(field)?;
        let word = text.trim().to_lowercase().replace('_', "-");
        let choice = choices.iter().find(|(name, _)| *name == word);
        if choice.is_none() {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.report(field, format!("unknown {} `{text}`", field.key), suggest(&word, &names));
        }
        choice.map(|(_, value)| *value)
    }
}
