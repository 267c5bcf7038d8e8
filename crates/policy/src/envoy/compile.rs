//! Checks what configs mean, wherever they came from, and builds their domains.

use std::collections::BTreeMap;

use bytes::Bytes;
use foldhash::HashMap;
use quotaline_core::{Limit, Namespace, OnStoreFailure};

use super::tree::{Level, Node};
use super::{Config, DescriptorConfig, EnvoyDomain, Options, RateLimitConfig, Rule, limits};
use crate::rate::describe_period;
use crate::report::Report;
use crate::{Label, Location, Problem, Problems};

/// A path is only shown, never matched. Cutting it keeps a long key from being copied for each rule below.
const MAX_PATH_BYTES: usize = 2048;

/// The policy that answers for limits which descriptors bring along.
const OVERRIDE: &str = "override";

pub(crate) fn compile<'c>(
    configs: &'c [Config],
    options: Options,
    problems: &mut Problems,
) -> Vec<(&'c str, EnvoyDomain)> {
    let mut report = Report::new(problems);
    let mut domains = BTreeMap::<&str, Vec<&Config>>::new();
    for config in configs {
        let (name, at) = (config.domain.value.as_str(), config.domain.at.as_ref());
        let parts = domains.entry(name).or_default();
        if name.is_empty() {
            let problem = Problem::error("the rules have no `domain`").key("domain");
            report.add(problem.hint("add `domain: NAME`, as in Envoy's rate limit filter"), at);
        } else if let Some(first) = parts.first().filter(|_| !options.merge_domains) {
            let place = first.domain.at.as_ref().map(|at| format!(", first at {at}")).unwrap_or_default();
            let problem =
                Problem::error(format!("the domain `{name}` is defined twice{place}")).key("domain");
            report.add(problem.hint("join the two, or run as `ratelimit` with MERGE_DOMAIN_CONFIG=true"), at);
            continue;
        }
        parts.push(config);
    }
    let build = |(name, parts): (&'c str, Vec<&Config>)| {
        let compiler = Compiler {
            domain: name,
            options,
            report: &mut report,
            fallback: OnStoreFailure::default(),
            policies: HashMap::default(),
            header_names: HashMap::default(),
        };
        (name, compiler.domain(&parts))
    };
    domains.into_iter().map(build).collect()
}

struct Compiler<'a, 'p> {
    domain: &'a str,
    options: Options,
    report: &'a mut Report<'p>,
    /// That of the config in hand.
    fallback: OnStoreFailure,
    policies: HashMap<Bytes, usize>,
    header_names: HashMap<String, usize>,
}

/// What a node takes from those above it.
#[derive(Clone, Copy)]
struct Above<'a> {
    path: &'a str,
    value_to_metric: bool,
}

impl Compiler<'_, '_> {
    fn domain(mut self, parts: &[&Config]) -> EnvoyDomain {
        let mut root = Level::default();
        for part in parts {
            self.fallback = part.on_store_failure.unwrap_or_default();
            self.fill(&mut root, &part.descriptors, Above { path: self.domain, value_to_metric: false });
        }
        let override_label = self.label(OVERRIDE, OVERRIDE.into(), false);
        let override_rule = Rule {
            path: format!("{}.{OVERRIDE}", self.domain),
            quota: self.options.all_quotas,
            names_values: true,
            detailed_metric: true,
            on_store_failure: parts.iter().find_map(|part| part.on_store_failure).unwrap_or_default(),
            ..Rule::default()
        };
        let mut policies: Vec<_> = self.policies.into_iter().collect();
        policies.sort_unstable_by_key(|(_, index)| *index);
        EnvoyDomain {
            name: self.domain.into(),
            // Three parts, so that it is no native policy's namespace, which has two.
            namespace: Namespace::new([b"envoy", &b""[..], self.domain.as_bytes()]),
            options: self.options,
            root,
            override_rule,
            override_label,
            policy_names: policies.iter().map(|(name, _)| String::from_utf8_lossy(name).into()).collect(),
        }
    }

    fn fill(&mut self, level: &mut Level, configs: &[DescriptorConfig], above: Above) {
        for config in configs {
            let key = &config.key.value;
            let label = if config.value.is_empty() { key.clone() } else { format!("{key}_{}", config.value) };
            let mut path = format!("{}.{label}", above.path);
            path.truncate(path.floor_char_boundary(MAX_PATH_BYTES));
            self.check(config, level, &label, &path);

            let here =
                Above { path: &path, value_to_metric: above.value_to_metric || config.value_to_metric };
            let rule = config.rate_limit.as_ref().map(|limit| self.rule(config, limit, here).into());
            let mut children = (!config.descriptors.is_empty()).then(Box::<Level>::default);
            children.iter_mut().for_each(|children| self.fill(children, &config.descriptors, here));
            level.push(Node {
                label: label.into(),
                key_length: key.len(),
                share_threshold: config.share_threshold.value,
                value_to_metric: config.value_to_metric,
                rule,
                children,
            });
        }
    }

    fn check(&mut self, config: &DescriptorConfig, siblings: &Level, label: &str, path: &str) {
        if config.key.value.is_empty() {
            self.error(path, config.key.at.as_ref(), "the descriptor has no `key`", "add `key: NAME`");
        } else if siblings.has(label) {
            let message = format!("an earlier descriptor of this level is `{label}` too");
            self.error(path, config.key.at.as_ref(), message, "join the two; `limits` holds several limits");
        }
        if config.share_threshold.value && !label.contains('*') {
            let message = "`share_threshold` needs a value with `*`";
            self.error(path, config.share_threshold.at.as_ref(), message, "`*` matches every value");
        }
    }

    fn rule(&mut self, descriptor: &DescriptorConfig, config: &RateLimitConfig, here: Above) -> Rule {
        for replaced in &config.replaces {
            if replaced.value.is_empty() {
                self.error(
                    here.path,
                    replaced.at.as_ref(),
                    "an item of `replaces` has no `name`",
                    "write `- name: RULE`",
                );
            } else if replaced.value == config.name {
                self.error(here.path, replaced.at.as_ref(), "the rule replaces itself", "name another rule");
            }
        }
        let limits = limits::build(config, self.options)
            .map_err(|problem| self.report.add(problem.key(here.path), None));
        let unnamed = here.path.get(self.domain.len() + 1..).unwrap_or(here.path);
        let policy = if config.name.is_empty() { unnamed } else { &config.name };
        let labelled = |limit: Limit| {
            let label = self.label(
                policy,
                format!("{}:{}", Label::escape(policy), describe_period(&limit)),
                descriptor.shadow_mode,
            );
            (limit, label)
        };
        Rule {
            limits: limits.unwrap_or_default().into_iter().map(labelled).collect(),
            path: here.path.into(),
            name: config.name.clone().into(),
            unlimited: config.unlimited,
            shadow: descriptor.shadow_mode,
            quota: descriptor.quota_mode || self.options.all_quotas,
            metadata: descriptor.metadata.clone(),
            names_values: descriptor.detailed_metric || here.value_to_metric,
            detailed_metric: descriptor.detailed_metric,
            replaces: config.replaces.iter().map(|name| name.value.clone().into()).collect(),
            scope: config.scope.unwrap_or_default(),
            on_store_failure: config.on_store_failure.unwrap_or(self.fallback),
            charge_denied: config.charge_denied,
        }
    }

    /// Rules of one name are one policy.
    fn label(&mut self, policy: &str, header_name: String, shadow: bool) -> Label {
        let (policy, next) = (Bytes::from(policy.to_owned()), self.policies.len());
        let policy_index = *self.policies.entry(policy.clone()).or_insert(next);
        let uses = self.header_names.entry(header_name.clone()).and_modify(|uses| *uses += 1).or_insert(1);
        let header_name = if *uses == 1 { header_name } else { format!("{header_name}:{uses}") }.into();
        Label {
            policy,
            header_name,
            policy_index,
            by_cost: true,
            cost_key: Default::default(),
            resettable: false,
            shadow,
        }
    }

    fn error(&mut self, path: &str, at: Option<&Location>, message: impl Into<String>, hint: &str) {
        self.report.add(Problem::error(message).key(path).hint(hint), at);
    }
}
