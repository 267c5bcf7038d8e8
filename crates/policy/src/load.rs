//! From sources to rules, in two steps that both report everything they find.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::toml_format::{self, OtherKeys};
use crate::{
    Definitions, Domain, DomainKind, NativeDomain, PolicyDef, Problem, Problems, Rules, Source, envoy,
};

#[derive(Debug)]
pub struct Loaded {
    pub rules: Rules,
    pub warnings: Vec<Problem>,
}

/// Reads the main file, whose settings are left to the caller, and any rules files.
pub fn load(main: Option<&Source>, rules: &[Source]) -> Result<Loaded, Problems> {
    load_with(main, rules, envoy::Options::default())
}

pub fn load_with(
    main: Option<&Source>,
    rules: &[Source],
    envoy_options: envoy::Options,
) -> Result<Loaded, Problems> {
    let mut problems = Problems::default();
    let definitions = Definitions { envoy_options, ..parse(main, rules, &mut problems) };
    let rules = compile(&definitions, &mut problems);
    problems.sort();
    if problems.has_errors() { Err(problems) } else { Ok(Loaded { rules, warnings: problems.0 }) }
}

/// If this adds errors to `problems`, the result is good only for finding more of them.
pub fn parse(main: Option<&Source>, rules: &[Source], problems: &mut Problems) -> Definitions {
    let mut definitions = Definitions::default();
    if let Some(main) = main {
        toml_format::parse(&Arc::new(main.clone()), OtherKeys::Ignore, &mut definitions, problems);
    }
    for source in rules {
        parse_rules(&Arc::new(source.clone()), &mut definitions, problems);
    }
    definitions
}

/// Picks the format of a rules source.
fn parse_rules(source: &Arc<Source>, definitions: &mut Definitions, problems: &mut Problems) {
    if envoy::is_yaml(source) {
        definitions.envoy.extend(envoy::read(source, problems));
    } else {
        toml_format::parse(source, OtherKeys::Refuse, definitions, problems);
    }
}

/// If `problems` has errors afterwards, the result must not be used.
pub fn compile(definitions: &Definitions, problems: &mut Problems) -> Rules {
    let mut domains: BTreeMap<&str, Vec<&PolicyDef>> =
        definitions.settings.keys().map(|name| (name.as_str(), Vec::new())).collect();
    for policy in &definitions.policies {
        domains.entry(&policy.domain).or_default().push(policy);
    }
    let mut rules = Rules::default();
    let settings_of =
        |name: &str| definitions.settings.get(name).map(|it| it.value.clone()).unwrap_or_default();
    for (name, domain) in envoy::compile(&definitions.envoy, definitions.envoy_options, problems) {
        if let Some(policy) = domains.remove(name).unwrap_or_default().first() {
            let problem = Problem::error(format!("the domain `{name}` already has rules in Envoy's format"));
            problems.push(problem.at(&policy.location).key("domain").hint("a domain has one format"));
        }
        rules.insert(Arc::new(Domain::new(
            name.to_owned(),
            settings_of(name),
            DomainKind::Envoy(domain.into()),
        )));
    }
    for (name, policies) in domains {
        let settings = settings_of(name);
        let kind = DomainKind::Native(NativeDomain::compile(name, &settings, policies, problems));
        rules.insert(Arc::new(Domain::new(name.to_owned(), settings, kind)));
    }
    rules
}
