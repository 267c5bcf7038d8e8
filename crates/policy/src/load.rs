//! From sources to rules, in two steps that both report everything they find.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::report::Report;
use crate::toml_format::{self, OtherKeys};
use crate::{
    Definitions, Domain, DomainKind, NativeDomain, PolicyDef, Problem, Problems, Rules, ServerSetting,
    Source, did_you_mean, envoy, odd_spaces, poller, router, yaml,
};

#[derive(Debug)]
pub struct Loaded {
    pub rules: Rules,
    pub server: Vec<ServerSetting>,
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
    if problems.has_errors() {
        Err(problems)
    } else {
        Ok(Loaded { rules, server: definitions.server, warnings: problems.0 })
    }
}

/// If this adds errors to `problems`, the result is good only for finding more of them.
pub fn parse(main: Option<&Source>, rules: &[Source], problems: &mut Problems) -> Definitions {
    let mut definitions = Definitions::default();
    // The foreign formats go first, so that `[domain.NAME]` can change what they imply.
    let (foreign, native): (Vec<_>, Vec<_>) = rules.iter().partition(|source| yaml::is_yaml(source));
    for source in foreign {
        let source = Arc::new(source.clone());
        odd_spaces::noting(&source, problems, |problems| parse_foreign(&source, &mut definitions, problems));
    }
    let main = main.map(|main| (main, OtherKeys::Ignore));
    for (source, other_keys) in main.into_iter().chain(native.into_iter().map(|it| (it, OtherKeys::Refuse))) {
        let source = Arc::new(source.clone());
        odd_spaces::noting(&source, problems, |problems| {
            toml_format::parse(&source, other_keys, &mut definitions, problems)
        });
    }
    for (domain, implied) in std::mem::take(&mut definitions.implied_settings) {
        definitions.settings.entry(domain).or_insert(implied);
    }
    definitions
}

/// A format is known by its top-level key.
fn parse_foreign(source: &Arc<Source>, definitions: &mut Definitions, problems: &mut Problems) {
    if source.name.to_lowercase().ends_with(".json")
        && let Err(problem) = yaml::check_json(source)
    {
        return problems.push(*problem);
    }
    let mut report = Report::new(problems);
    let root = match yaml::parse(source, &mut report) {
        Ok(root) => root,
        Err(problem) => return report.add(problem, None),
    };
    let mut reader = yaml::Reader { source, report };
    let file = root.as_deref().map(|root| yaml::Field { name: "", key: root, value: root });
    let section = |key| file.and_then(|file| Some((file, file.get(key)?)));
    if let Some((_, section)) = section(router::TOP_KEY) {
        router::read(&mut reader, section, definitions);
    } else if let Some((file, section)) = section(poller::TOP_KEY) {
        poller::read(&mut reader, file, section, definitions);
    } else {
        definitions.envoy.extend(envoy::read(&mut reader, root.as_deref()));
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
        let (domain, faults) = NativeDomain::compile(name, &settings, distinct(policies, problems));
        problems.0.extend(faults.into_iter().map(|fault| fault.problem));
        // A policy with an error is incomplete, and would draw false warnings.
        if !problems.has_errors() {
            domain.lint(problems);
        }
        let kind = DomainKind::Native(domain);
        rules.insert(Arc::new(Domain::new(name.to_owned(), settings, kind)));
    }
    if !problems.has_errors() {
        problems.0.extend(misnamed_domains(definitions, &rules));
    }
    rules
}

/// Settings under a misspelt name leave the real domain without them.
fn misnamed_domains(definitions: &Definitions, rules: &Rules) -> impl Iterator<Item = Problem> {
    /// Each guess reads every name.
    const MOST_GUESSES: usize = 100;
    let is_empty = |name: &str| rules.domain(name.as_bytes()).is_some_and(|it| it.policy_count() == 0);
    let names = Vec::from_iter(rules.domain_names().into_iter().filter(|name| !is_empty(name)));
    let empty = definitions.settings.iter().filter(move |(name, _)| is_empty(name));
    empty.take(MOST_GUESSES).filter_map(move |(name, settings)| {
        let nearest = did_you_mean(name, names.iter().copied())?;
        let problem = Problem::warning(format!("the domain `{name}` has settings but no policies"));
        Some(problem.at(&settings.location).key("domain").hint(format!("did you mean `{nearest}`?")))
    })
}

/// One definition for each name, in order: that of the highest layer.
fn distinct(mut definitions: Vec<&PolicyDef>, problems: &mut Problems) -> Vec<Arc<PolicyDef>> {
    definitions.sort_by_key(|it| (&it.name, Reverse(it.layer)));
    definitions.dedup_by(|later, first| {
        if later.name == first.name && later.layer == first.layer {
            let message = format!("the domain has a policy `{}` at {} too", first.name, first.location);
            let problem = Problem::error(message).at(&later.location).key("name");
            problems.push(problem.hint("give each policy of a domain its own name"));
        }
        later.name == first.name
    });
    definitions.into_iter().cloned().map(Arc::new).collect()
}
