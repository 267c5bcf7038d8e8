//! Holds `config.schema.json` to the parsers. They list the keys and words that they know when they meet
//! one that they do not, so a new setting or field fails here until the schema has it.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::pages::pages;
use super::{files_in, items, problems, read, text, yaml};
use crate::common::{Outcome, command, quotaline};

const UNKNOWN: &str = "zzzzzzzzzzzzzzzz";
/// What the parsers say of a value of the wrong type or size.
const COMPLAINTS: [&str; 4] = ["expected ", " is not ", "out of range", "is a list or a table"];

/// Puts a value at some place in a document that is valid around it.
type Place<'a> = &'a dyn Fn(Value) -> Value;

struct Walk {
    schema: Value,
    tables: usize,
    differences: Vec<String>,
}

impl Walk {
    fn visit(&mut self, node: &Value, place: Place) {
        if let Some(pointer) = node["$ref"].as_str() {
            return self.visit(&self.schema.pointer(&pointer[1..]).unwrap().clone(), place);
        }
        items(&node["anyOf"]).for_each(|choice| self.visit(choice, place));
        if node["additionalProperties"].is_object() {
            self.visit(&node["additionalProperties"], &|value| place(json!({ "name": value })));
        } else if let Some(properties) = node["properties"].as_object() {
            let with = |key: &str, value: Value| {
                let mut table = node["examples"][0].clone();
                table[key] = value;
                place(table)
            };
            self.tables += 1;
            self.compare(&with(UNKNOWN, 1.into()), properties.keys().map(String::as_str));
            properties.iter().for_each(|(key, inner)| self.visit(inner, &|value| with(key, value)));
        } else if node["enum"].is_array() {
            self.compare(&place(UNKNOWN.into()), items(&node["enum"]).map(text));
        } else {
            self.try_values(node, place);
        }
    }

    fn compare<'a>(&mut self, document: &Value, in_schema: impl Iterator<Item = &'a str>) {
        let problems = problems("main.toml", &toml::to_string(document).unwrap());
        let lists = problems.iter().filter_map(|it| it.hint.as_ref()?.strip_prefix("use one of: "));
        let known: BTreeSet<_> = lists.flat_map(|list| list.split(", ")).collect();
        let in_schema = in_schema.collect();
        let different: Vec<_> = known.symmetric_difference(&in_schema).collect();
        if !different.is_empty() {
            self.differences.push(format!("only one of the two has {different:?}, at {document}"));
        }
    }

    fn try_values(&mut self, node: &Value, place: Place) {
        let flag = if node["type"] == "boolean" { json!(true) } else { Value::Null };
        let good = [&node["default"], &node["examples"][0], &node["minimum"], &node["maximum"], &flag];
        let good = good.into_iter().filter(|value| !value.is_null()).map(|value| (value.clone(), true));
        let beyond = |bound: &str, step: i64| node[bound].as_i64().map(|it| (json!(it + step), false));
        for (value, is_good) in good.chain(beyond("minimum", -1)).chain(beyond("maximum", 1)) {
            let document = place(value);
            let problems = problems("main.toml", &toml::to_string(&document).unwrap());
            if is_good == problems.iter().any(|it| COMPLAINTS.iter().any(|words| it.message.contains(words)))
            {
                self.differences.push(format!("only one of the two accepts {document}"));
            }
        }
    }
}

fn printed_schema() -> Outcome {
    Outcome::of(quotaline().arg("schema")).expect(0, &[])
}

#[test]
fn the_schema_has_the_keys_words_and_ranges_of_the_parsers() {
    let schema = printed_schema().json();
    let mut walk = Walk { schema: schema.clone(), tables: 0, differences: Vec::new() };
    walk.visit(&schema, &|document| document);
    assert!(walk.tables > 10);
    assert!(
        walk.differences.is_empty(),
        "config.schema.json and the parsers differ:\n{}",
        walk.differences.join("\n")
    );
}

#[test]
fn an_editor_accepts_every_example_and_marks_a_mistake() {
    let folder = TempDir::new().unwrap();
    let schema = folder.path().join("schema.json");
    fs::write(&schema, printed_schema().stdout).unwrap();
    let check = |documents: Vec<String>| {
        let mut taplo = command("taplo");
        taplo.current_dir(&folder).args(["check", "--no-auto-config", "--schema"]);
        taplo.arg(format!("file://{}", schema.display()));
        for (number, document) in documents.iter().enumerate() {
            fs::write(folder.path().join(format!("{number}.toml")), document).unwrap();
            taplo.arg(format!("{number}.toml"));
        }
        Outcome::of(&mut taplo)
    };
    let blocks =
        pages().into_iter().flat_map(|page| page.blocks).filter(|block| block.is_configuration("toml"));
    let files = ["examples", "deploy"].into_iter().flat_map(|folder| files_in(folder, "toml"));
    let files = files.chain(["config.example.toml".into()]).filter(|path| !path.ends_with("pyproject.toml"));
    check(blocks.map(|block| block.text).chain(files.map(|path| read(&path))).collect()).expect(0, &[]);
    for mistake in ["threads = 0", "[[policy]]\ndomain = 'a'\nname = 'b'\nlimits = [{ rat = '1/s' }]"] {
        assert_eq!(check(vec![mistake.into()]).status, Some(1), "{mistake}");
    }
}

#[test]
fn there_are_completions_and_a_version() {
    for shell in ["bash", "zsh", "fish"] {
        Outcome::of(quotaline().args(["completions", shell])).expect(0, &["validate", "state-dir"]);
    }
    let version = env!("CARGO_PKG_VERSION");
    Outcome::of(quotaline().arg("--version")).expect(0, &[version]);
    assert!(read("CHANGELOG.md").contains(&format!("\n## {version}")));
    assert_eq!(yaml(&read("deploy/helm/quotaline/Chart.yaml"))["appVersion"], version);
}
