//! The native format: `[[policy]]` and `[domain.NAME]` tables.

mod pacing;
mod policy;
mod reader;

use std::sync::Arc;

use toml::de::DeTable;

use self::reader::{Field, Reader};
pub(crate) use policy::{FALLBACKS, SCOPES};

use crate::{Definitions, DomainSettings, Problem, Problems, Profile, Source};

/// What to do with top-level keys that are not about rules.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OtherKeys {
    /// They are settings, which the binary checks.
    Ignore,
    Refuse,
}

pub(crate) fn parse(
    source: &Arc<Source>,
    other_keys: OtherKeys,
    definitions: &mut Definitions,
    problems: &mut Problems,
) {
    let mut reader = Reader { source, problems };
    let (document, errors) = DeTable::parse_recoverable(&source.text);
    if !errors.is_empty() {
        return reader.syntax_errors(&errors);
    }
    let document = document.get_ref();
    if other_keys == OtherKeys::Refuse {
        reader.check_keys(document, &["policy", "domain"]);
    }
    for field in Field::of(document, "policy").into_iter().flat_map(Field::items) {
        definitions.policies.extend(reader.policy(field));
    }
    let domains = Field::of(document, "domain").and_then(|field| reader.table(field, DOMAIN_HINT));
    for field in domains.into_iter().flat_map(Field::all) {
        reader.domain(field, definitions);
    }
}

const DOMAIN_HINT: &str = "a domain's settings go under [domain.NAME], and a policy under [[policy]]";

impl Reader<'_> {
    /// One for each line, as the rest of a broken line is broken too.
    fn syntax_errors(&mut self, errors: &[toml::de::Error]) {
        const MOST: usize = 20;
        let mut lines = Vec::new();
        for error in errors.iter().take(MOST) {
            let location = self.location(error.span().unwrap_or_default());
            if !lines.contains(&location.line()) {
                lines.push(location.line());
                let problem = Problem::error(format!("invalid TOML: {}", error.message())).at(&location);
                let hint = "text needs straight quotes, and each policy starts with [[policy]]";
                self.problems.push(problem.hint(hint));
            }
        }
    }

    fn domain(&mut self, field: Field, definitions: &mut Definitions) {
        self.check_name(field, field.key);
        let Some(table) = self.table(field, DOMAIN_HINT) else { return };
        self.check_keys(
            table,
            &["ignore_case", "ignore_trailing_slash", "envoy_headers", "activation_gate", "profile"],
        );
        let gate = Field::of(table, "activation_gate").and_then(|field| self.integer(field));
        let profile = Field::of(table, "profile").and_then(|field| self.choice(field, &Profile::ALL));
        let mut flag = |key| Field::of(table, key).and_then(|field| self.boolean(field)).unwrap_or(false);
        let settings = DomainSettings {
            ignore_case: flag("ignore_case"),
            ignore_trailing_slash: flag("ignore_trailing_slash"),
            envoy_headers: flag("envoy_headers"),
            activation_gate: gate.filter(|calls| *calls > 0),
            profile,
        };
        if let Some(first) = definitions.settings.insert(field.key.into(), self.located(field, settings)) {
            let message = format!("the domain `{}` has settings at {} too", field.key, first.location);
            self.report(field, message, "keep a domain's settings in one table");
        }
    }
}
