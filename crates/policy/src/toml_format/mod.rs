//! The native format: `[[policy]]` and `[domain.NAME]` tables.

mod forward_auth;
mod pacing;
mod policy;
mod print;
mod reader;

use std::sync::Arc;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use self::reader::{Field, Reader};
pub(crate) use policy::{FALLBACKS, SCOPES};

use crate::{Definitions, DomainSettings, PolicyDef, Problem, Problems, Profile, Source, odd_spaces};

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
        let before = reader.problems.0.len();
        reader.check_keys(document, &["policy", "domain"]);
        for hint in reader.problems.0[before..].iter_mut().filter_map(|it| it.hint.as_mut()) {
            hint.insert_str(0, "a file with settings is given with --config, not as rules; otherwise, ");
        }
    }
    for field in Field::of(document, "policy").into_iter().flat_map(Field::items) {
        definitions.policies.extend(reader.policy(field));
    }
    let domains = Field::of(document, "domain").and_then(|field| reader.table(field, DOMAIN_HINT));
    for field in domains.into_iter().flat_map(Field::all) {
        reader.domain(field, definitions);
    }
}

/// Text that holds policies and nothing else. A single one may leave out its header.
pub(crate) fn parse_policies(source: &Arc<Source>, problems: &mut Problems) -> Vec<PolicyDef> {
    odd_spaces::noting(source, problems, |problems| read_policies(source, problems))
}

fn read_policies(source: &Arc<Source>, problems: &mut Problems) -> Vec<PolicyDef> {
    let mut reader = Reader { source, problems };
    let (document, errors) = DeTable::parse_recoverable(&source.text);
    if !errors.is_empty() {
        reader.syntax_errors(&errors);
        return Vec::new();
    }
    let Some(policies) = Field::of(document.get_ref(), "policy") else {
        let value = &Spanned::new(document.span(), DeValue::Table(document.into_inner()));
        return Vec::from_iter(reader.policy(Field { key: "policy", value }));
    };
    for other in Field::all(document.get_ref()).filter(|field| field.key != "policy") {
        reader.report(other, "only policies can be changed at run time", "put settings in a file");
    }
    policies.items().filter_map(|field| reader.policy(field)).collect()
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
            &[
                "ignore_case",
                "ignore_trailing_slash",
                "envoy_headers",
                "activation_gate",
                "profile",
                "forward_auth",
                "tenant_attribute",
                "endpoint_attribute",
            ],
        );
        let get = |key| Field::of(table, key);
        let implied =
            definitions.implied_settings.get(field.key).map(|it| it.value.clone()).unwrap_or_default();
        let mut flag = |key| get(key).and_then(|it| self.boolean(it));
        let settings = DomainSettings {
            ignore_case: flag("ignore_case").unwrap_or(implied.ignore_case),
            ignore_trailing_slash: flag("ignore_trailing_slash").unwrap_or(implied.ignore_trailing_slash),
            envoy_headers: flag("envoy_headers").unwrap_or(implied.envoy_headers),
            activation_gate: get("activation_gate")
                .map_or(implied.activation_gate, |it| self.integer(it).filter(|calls| *calls > 0)),
            profile: get("profile").map_or(implied.profile, |it| self.choice(it, &Profile::ALL)),
            tenant_attribute: get("tenant_attribute").and_then(|it| self.name(it)),
            endpoint_attribute: get("endpoint_attribute").and_then(|it| self.name(it)),
            forward_auth: get("forward_auth").and_then(|it| self.forward_auth(it)).unwrap_or_default().into(),
        };
        if let Some(first) = definitions.settings.insert(field.key.into(), self.located(field, settings)) {
            let message = format!("the domain `{}` has settings at {} too", field.key, first.location);
            self.report(field, message, "keep a domain's settings in one table");
        }
    }
}
