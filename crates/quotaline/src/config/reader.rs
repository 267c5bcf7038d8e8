//! Picks each setting from the layer that wins, and collects what is wrong in every layer.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use quotaline_policy::{Problem, Problems, Severity, did_you_mean};

use super::given::{Given, Layer, RULE_TABLES, Value, variable_name};
use super::value::{Mistake, Parsed};

/// The value in force of each setting that was given.
#[derive(Clone, Debug, Default)]
pub struct Chosen(BTreeMap<String, Value>);

impl Chosen {
    pub fn keys_that_differ<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.0.keys().chain(other.0.keys());
        keys.filter(|key| self.0.get(*key) != other.0.get(*key)).map(String::as_str).collect()
    }
}

pub(super) struct Reader<'a> {
    /// In the order of their layers.
    given: Vec<Given>,
    /// The main file's folder.
    folder: &'a Path,
    /// False if the main file could not be read, so that a setting which seems missing may be in it.
    complete: bool,
    /// Every key that has been asked for, and so in the end every setting there is.
    known: BTreeSet<String>,
    rejected: BTreeSet<String>,
    problems: &'a mut Problems,
}

impl<'a> Reader<'a> {
    pub fn new(
        file: Option<Vec<Given>>,
        others: &[Given],
        folder: &'a Path,
        problems: &'a mut Problems,
    ) -> Self {
        let complete = file.is_some();
        let mut given = [&file.unwrap_or_default(), others].concat();
        given.sort_by_key(Given::layer);
        Self { given, folder, complete, known: [].into(), rejected: [].into(), problems }
    }

    pub fn set<T>(&mut self, setting: &mut T, key: &str, parse: impl Fn(&str) -> Parsed<T>) {
        if let Some(value) = self.get(key, parse) {
            *setting = value;
        }
    }

    pub fn get<T>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<T> {
        self.choose(key, |given| match &given.value {
            Value::One(text) => parse(text.expose()),
            _ => Err(Mistake::new("is a list or a table", "give it one value")),
        })
    }

    /// One value is a list of one, and a variable's items are separated by commas.
    pub fn list<T>(&mut self, key: &str, parse: impl Fn(&str) -> Parsed<T>) -> Option<Vec<T>> {
        self.choose(key, |given| match &given.value {
            Value::One(text) if given.layer() == Layer::Variable => {
                text.expose().split(',').map(str::trim).filter(|it| !it.is_empty()).map(&parse).collect()
            }
            Value::One(text) => Ok(vec![parse(text.expose())?]),
            Value::List(items) => items.iter().map(|item| parse(item.expose())).collect(),
            Value::Table | Value::Nested => {
                Err(Mistake::new("is not a list of text", r#"write it as ["a", "b"]"#))
            }
        })
    }

    /// The names that users have given to the tables in `table`.
    pub fn names_under(&mut self, table: &str) -> BTreeSet<String> {
        // So that the table is known even while it is empty.
        self.known.insert(format!("{table}.NAME"));
        let prefix = format!("{table}.");
        let names = self.given.iter().filter_map(|given| given.key.strip_prefix(&prefix)?.split('.').next());
        names.map(str::to_owned).collect()
    }

    /// A value that is overridden is checked too: it comes into force when the override goes.
    fn choose<T>(&mut self, key: &str, parse: impl Fn(&Given) -> Parsed<T>) -> Option<T> {
        self.known.insert(key.into());
        let mut chosen = None;
        for given in self.given.iter().filter(|given| given.key == key) {
            chosen = parse(given)
                .inspect_err(|Mistake { predicate, hint }| {
                    self.problems.push(given.problem(predicate).hint(hint));
                    self.rejected.insert(key.into());
                })
                .ok();
        }
        chosen
    }

    fn winner(&self, key: &str) -> Option<&Given> {
        self.given.iter().rfind(|given| given.key == key)
    }

    pub fn layer(&self, key: &str) -> Option<Layer> {
        self.winner(key).map(Given::layer)
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.winner(key).is_some()
    }

    pub fn is_rejected(&self, key: &str) -> bool {
        self.rejected.contains(key)
    }

    /// A path in the main file is relative to that file, and any other to the working directory.
    pub fn resolve(&self, key: &str, path: impl AsRef<Path>) -> PathBuf {
        if self.layer(key) == Some(Layer::File) { self.folder.join(path) } else { path.as_ref().into() }
    }

    /// If `key` is given, that is an error.
    pub fn reject(&mut self, key: &str, predicate: &str, hint: &str) {
        if let Some(given) = self.winner(key) {
            self.problems.push(given.problem(predicate).hint(hint));
        }
    }

    /// If `trigger` is given, or any setting in the table of that name, then `needed` must be.
    pub fn require(&mut self, trigger: &str, needed: &str) {
        let counts = |given: &&Given| {
            self.known.contains(&given.key) || (given.value == Value::Table && self.is_table(&given.key))
        };
        let is_trigger = |given: &&Given| given.key == trigger || parent(&given.key) == trigger;
        if let Some(given) = self.given.iter().filter(counts).rfind(is_trigger)
            && self.complete
            && !self.is_given(needed)
        {
            let hint = format!("set `{needed}` too, or remove this");
            self.problems.push(given.problem(&format!("needs `{needed}`")).hint(hint));
        }
    }

    /// Reports the file's unknown keys. An unknown variable is no error, as Kubernetes adds some.
    pub fn finish(self) -> Chosen {
        let in_file = self.given.iter().filter(|given| given.layer() == Layer::File);
        let variables = self.given.iter().filter(|given| given.layer() == Layer::Variable);
        let misspelt = variables.filter_map(|given| self.misspelt(given));
        let strays: Vec<_> = in_file.filter_map(|given| self.stray(given)).chain(misspelt).collect();
        self.problems.0.extend(strays);
        let known = self.given.into_iter().filter(|given| self.known.contains(&given.key));
        Chosen(known.map(|given| (given.key, given.value)).collect())
    }

    /// A variable that would be a setting but for its underscores.
    fn misspelt(&self, given: &Given) -> Option<Problem> {
        let letters = |key: &str| key.replace(['.', '_'], "");
        let meant = self.known.iter().find(|key| letters(key) == letters(&given.key))?;
        (!self.known.contains(&given.key)).then(|| {
            let problem = given.problem("is not a setting, and is ignored");
            Problem { severity: Severity::Warning, ..problem }
                .hint(format!("did you mean {}?", variable_name(meant)))
        })
    }

    fn stray(&self, given: &Given) -> Option<Problem> {
        if self.known.contains(&given.key) || !self.is_table(parent(&given.key)) {
            None
        } else if !self.is_table(&given.key) {
            Some(given.problem("is not a setting").hint(self.suggest(&given.key)))
        } else if given.value != Value::Table {
            let hint = format!("write [{}] on a line of its own, and its settings below that", given.key);
            Some(given.problem("must be a table").hint(hint))
        } else {
            None
        }
    }

    fn is_table(&self, key: &str) -> bool {
        key.is_empty() || self.names_in(key).next().is_some()
    }

    fn names_in<'s>(&'s self, table: &str) -> impl Iterator<Item = &'s str> {
        let prefix = if table.is_empty() { String::new() } else { format!("{table}.") };
        self.known.iter().filter_map(move |key| key.strip_prefix(&prefix)?.split('.').next())
    }

    fn suggest(&self, key: &str) -> String {
        let mut names: BTreeSet<_> = self.names_in(parent(key)).collect();
        if parent(key).is_empty() {
            names.extend(RULE_TABLES);
        }
        let elsewhere = self.known.iter().find(|known| name(known) == name(key)).map(|known| parent(known));
        match (elsewhere, did_you_mean(name(key), names.iter().copied())) {
            (Some(""), _) => format!("`{}` belongs at the top of the file, above every table", name(key)),
            (Some(table), _) => format!("`{}` belongs under [{table}]", name(key)),
            (None, Some(nearest)) => format!("did you mean `{nearest}`?"),
            (None, None) => format!("use one of: {}", Vec::from_iter(names).join(", ")),
        }
    }
}

fn parent(key: &str) -> &str {
    key.rsplit_once('.').map_or("", |(table, _)| table)
}

fn name(key: &str) -> &str {
    key.rsplit_once('.').map_or(key, |(_, name)| name)
}
