//! Run-time policies, in a layer over the rules of the files.
//!
//! What is in force depends only on the files and on the run-time policies that exist, and not on the
//! order in which they came. So replicas agree. A run-time policy that does not fit is set aside.

mod layer;
mod over_envoy;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::layer::DomainLayer;
pub(crate) use self::over_envoy::on_counters_of;
use crate::{Layer, PolicyDef, Problem, Problems, Rules, Source, did_you_mean, toml_format};

/// Reads one or more `[[policy]]` tables, or the keys of one without that header. Whether they fit the
/// rules in force is for [`LayeredRules::check`] to say.
pub fn parse_run_time(source: Source) -> Result<Vec<PolicyDef>, Problems> {
    let mut problems = Problems::default();
    let mut policies = toml_format::parse_policies(&Arc::new(source), &mut problems);
    let mut seen = foldhash::HashSet::default();
    for again in policies.iter().filter(|it| !seen.insert((&it.domain, &it.name))) {
        let problem = Problem::error(format!("the policy `{}` is given twice", again.name));
        problems.push(problem.at(&again.location).key("name").hint("give each policy its own name"));
    }
    if problems.has_errors() {
        problems.sort();
        return Err(problems);
    }
    policies.iter_mut().for_each(|policy| policy.layer = Layer::RunTime);
    Ok(policies)
}

#[derive(Clone, Debug)]
pub enum Change {
    /// Of a policy from [`parse_run_time`].
    Put(Arc<PolicyDef>),
    Delete {
        domain: String,
        name: String,
    },
}

impl Change {
    pub fn put(policy: PolicyDef) -> Self {
        Self::Put(Arc::new(policy))
    }

    pub fn delete(domain: impl Into<String>, name: impl Into<String>) -> Self {
        Self::Delete { domain: domain.into(), name: name.into() }
    }

    fn domain(&self) -> &str {
        match self {
            Self::Put(policy) => &policy.domain,
            Self::Delete { domain, .. } => domain,
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Put(policy) => &policy.name,
            Self::Delete { name, .. } => name,
        }
    }
}

/// The files' rules and the run-time policies together. Each change makes a new one, which shares
/// nearly all with the old.
#[derive(Clone, Debug, Default)]
pub struct LayeredRules {
    files: Rules,
    /// For the domains that have run-time policies.
    layers: BTreeMap<String, DomainLayer>,
    in_force: Rules,
}

impl LayeredRules {
    pub fn new(files: Rules) -> Self {
        Self { in_force: files.clone(), files, layers: BTreeMap::new() }
    }

    pub fn in_force(&self) -> &Rules {
        &self.in_force
    }

    /// The same run-time policies over other files.
    pub fn with_files(&self, files: Rules) -> Self {
        let mut rules = Self::new(files);
        for (domain, layer) in &self.layers {
            rules.set_layer(domain, layer.over(rules.files.shared_domain(domain)));
        }
        rules
    }

    /// The same files under these run-time policies alone.
    pub fn with_run_time(&self, policies: impl IntoIterator<Item = PolicyDef>) -> Self {
        Self::new(self.files.clone()).changed(&Vec::from_iter(policies.into_iter().map(Change::put)))
    }

    /// Never fails: what does not fit afterwards is set aside.
    pub fn changed(&self, changes: &[Change]) -> Self {
        let mut rules = self.clone();
        for (domain, changes) in by_domain(changes) {
            let layer = rules.layers.remove(domain);
            let layer = layer.unwrap_or_else(|| DomainLayer::new(domain, self.files.shared_domain(domain)));
            rules.set_layer(domain, layer.changed(&changes));
        }
        rules
    }

    /// The warnings that `changes` draw. It is an error if they would set any policy aside: one that is
    /// put, or one that depends on what is changed.
    pub fn check(&self, changes: &[Change]) -> Result<Vec<Problem>, Problems> {
        let (after, mut problems) = (self.changed(changes), Problems::default());
        for (domain, changes) in by_domain(changes) {
            let Some(layer) = after.layers.get(domain) else { continue };
            layer.review(self.layers.get(domain), &changes, &mut problems);
            if self.in_force.domain(domain.as_bytes()).is_none() && layer.in_force().is_some() {
                let guess = did_you_mean(domain, self.in_force.domain_names());
                let problem = Problem::warning(format!("this starts a new domain, `{domain}`")).key("domain");
                problems.push(Problem { hint: guess.map(|it| format!("did you mean `{it}`?")), ..problem });
            }
        }
        problems.sort();
        if problems.has_errors() { Err(problems) } else { Ok(problems.0) }
    }

    /// Why a run-time policy is set aside, if it is.
    pub fn problem(&self, domain: &str, name: &str) -> Option<&Problems> {
        self.layers.get(domain)?.problem(name)
    }

    /// The run-time policies that are not in force, and why.
    pub fn set_aside(&self) -> impl Iterator<Item = (&PolicyDef, &Problems)> {
        self.layers.values().flat_map(DomainLayer::set_aside)
    }

    pub fn set_aside_count(&self) -> usize {
        self.layers.values().map(DomainLayer::set_aside_count).sum()
    }

    fn set_layer(&mut self, name: &str, layer: DomainLayer) {
        match layer.in_force() {
            Some(domain) => self.in_force.insert(domain),
            None => self.in_force.remove(name),
        }
        if !layer.is_empty() {
            self.layers.insert(name.to_owned(), layer);
        }
    }
}

fn by_domain(changes: &[Change]) -> BTreeMap<&str, Vec<&Change>> {
    let mut domains = BTreeMap::<_, Vec<_>>::new();
    changes.iter().for_each(|change| domains.entry(change.domain()).or_default().push(change));
    domains
}
