//! YAML, and so JSON too, for the formats that are written in either.

mod reader;
mod tree;

use std::sync::Arc;

pub(crate) use self::reader::{Field, Reader};
pub(crate) use self::tree::{Kind, Meaning, Node, parse};
use crate::{Location, Problem, Source};

/// By its name or, as a ConfigMap's files may have any, by a first line that TOML cannot have.
pub(crate) fn is_yaml(source: &Source) -> bool {
    let lines = source.text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let first = { lines }.find(|line| !line.is_empty() && !line.starts_with('#')).unwrap_or_default();
    let after_key =
        first.trim_start_matches(|letter: char| letter.is_alphanumeric() || "_\"' ".contains(letter));
    [".yaml", ".yml", ".json"].iter().any(|extension| source.name.to_lowercase().ends_with(extension))
        || first.starts_with(['-', '{', '%'])
        || after_key.starts_with(':')
}

/// YAML forgives some broken JSON and reads it as something else, such as a `//` comment as part of a key.
pub(crate) fn check_json(source: &Arc<Source>) -> Result<(), Box<Problem>> {
    let text = source.text.trim_start_matches('\u{feff}');
    let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(text) else { return Ok(()) };
    let lines = source.text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let start = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let problem = Problem::error(format!("this is not valid JSON: {error}"));
    let hint = "JSON has straight double quotes, no comments, and no comma after the last item";
    Err(problem.at(&Location::new(source, start..start)).hint(hint).into())
}
