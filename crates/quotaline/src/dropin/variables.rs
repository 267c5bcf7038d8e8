//! Environment variables, read as envoyproxy/ratelimit reads them. All that is wrong is reported at once.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

#[derive(Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    pub errors: Vec<String>,
    pub warnings: Vec<String>,
}

impl Variables {
    pub fn new(values: impl IntoIterator<Item = (String, String)>) -> Self {
        Self { values: values.into_iter().collect(), ..Self::default() }
    }

    pub fn is_set_empty(&self, name: &str) -> bool {
        self.values.get(name).is_some_and(String::is_empty)
    }

    /// An empty variable counts as unset.
    pub fn text(&self, name: &str) -> Option<String> {
        self.values.get(name).filter(|value| !value.is_empty()).cloned()
    }

    pub fn text_or(&self, name: &str, default: &str) -> String {
        self.text(name).unwrap_or_else(|| default.into())
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.text(name).map(PathBuf::from)
    }

    /// An error quotes the value, so this is not for secrets.
    pub fn read<T>(
        &mut self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Option<T> {
        let text = self.text(name)?;
        let value = parse(text.trim());
        if value.is_none() {
            self.errors.push(format!("{name} is {text:?}, but must be {expected}"));
        }
        value
    }

    pub fn parse<T: FromStr>(&mut self, name: &str, expected: &str) -> Option<T> {
        self.read(name, expected, |text| text.parse().ok())
    }

    /// One of some words, in any case.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Option<T> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        self.read(name, &format!("one of {}", words.join(", ")), |text| {
            choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| *value)
        })
    }

    pub fn flag_or(&mut self, name: &str, default: bool) -> bool {
        let words = [("true", true), ("false", false), ("t", true), ("f", false), ("1", true), ("0", false)];
        self.choice(name, &words).unwrap_or(default)
    }

    pub fn flag(&mut self, name: &str) -> bool {
        self.flag_or(name, false)
    }

    pub fn duration(&mut self, name: &str) -> Option<Duration> {
        self.read(name, "a time such as 30s or 1h30m", |text| match text {
            "0" => Some(Duration::ZERO),
            _ => text.parse::<jiff::SignedDuration>().ok()?.try_into().ok(),
        })
    }

    /// `a:1,b:2`, with `separator` in the colon's place. The values may be secrets.
    pub fn pairs(&mut self, name: &str, separator: char) -> BTreeMap<String, String> {
        let pair =
            |item: &str| item.split_once(separator).map(|(key, value)| (key.trim().into(), value.into()));
        let pairs = self.text(name).map_or(Some(BTreeMap::new()), |text| text.split(',').map(pair).collect());
        pairs.unwrap_or_else(|| {
            self.errors.push(format!("{name} must be a list such as a{separator}1,b{separator}2"));
            BTreeMap::new()
        })
    }

    /// Two files that are of use only together.
    pub fn key_pair(&mut self, cert: &str, key: &str) -> Option<(PathBuf, PathBuf)> {
        if self.text(cert).is_some() != self.text(key).is_some() {
            self.errors.push(format!("{cert} and {key} must be set together"));
        }
        self.path(cert).zip(self.path(key))
    }

    /// Warns of each variable that starts with `prefix`, unless it is turned off anyway.
    pub fn ignore(&mut self, prefix: &str, reason: &str) {
        let is_on = |value: &str| !["", "0", "false"].iter().any(|off| off.eq_ignore_ascii_case(value));
        let set = self.values.iter().filter(|(name, value)| name.starts_with(prefix) && is_on(value));
        self.warnings.extend(set.map(|(name, _)| format!("{name} has no effect: {reason}")));
    }
}
