//! What ships beside the binary: deployments, monitoring, the schema and the docs.

mod deployments;
mod docs;
mod monitoring;
mod pages;
mod schema;
mod telemetry;

use std::fs;

use quotaline::config::{Settings, Setup};
use quotaline_policy::{Problem, Severity};
use serde_json::Value;
use tempfile::TempDir;

use crate::common::shipped;

fn read(path: &str) -> String {
    fs::read_to_string(shipped(path)).unwrap_or_else(|error| panic!("cannot read {path}: {error}"))
}

/// The paths, from the top of the repository, of the files with this extension at any depth of a folder.
fn files_in(folder: &str, extension: &str) -> Vec<String> {
    let mut files = Vec::new();
    for entry in fs::read_dir(shipped(folder)).unwrap().map(Result::unwrap) {
        let path = format!("{folder}/{}", entry.file_name().display());
        if entry.path().is_dir() {
            files.extend(files_in(&path, extension));
        } else if entry.path().extension().is_some_and(|it| it == extension) {
            files.push(path);
        }
    }
    files
}

/// The errors in a file: the main one if it is TOML, and else one of rules.
fn problems(name: &str, content: &str) -> Vec<Problem> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, content).unwrap();
    let setup = match name.ends_with(".toml") {
        true => Setup { main_file: Some(path), ..Setup::default() },
        false => {
            Setup { defaults: Settings { rules: vec![path], ..Settings::default() }, ..Setup::default() }
        }
    };
    let problems = setup.load(&setup.single_scan()).err().into_iter().flat_map(|problems| problems.0);
    problems.filter(|problem| problem.severity == Severity::Error).collect()
}

#[track_caller]
fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).expect("a document in YAML")
}

/// Nothing, if `list` is not one.
fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}
