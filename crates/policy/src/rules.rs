//! Compiled rules: an immutable snapshot that calls share.

use std::sync::Arc;

use foldhash::HashMap;

use crate::envoy::EnvoyDomain;
use crate::{Call, CallError, DomainSettings, Explanation, Layer, NativeDomain, Plan, PolicyDef};

/// Cheap to clone, and to change one domain of.
#[derive(Clone, Debug, Default)]
pub struct Rules {
    domains: HashMap<Box<[u8]>, Arc<Domain>>,
}

impl Rules {
    pub fn domain(&self, name: &[u8]) -> Option<&Domain> {
        self.domains.get(name).map(Arc::as_ref)
    }

    /// In no particular order.
    pub fn domains(&self) -> impl Iterator<Item = &Arc<Domain>> {
        self.domains.values()
    }

    /// In alphabetical order.
    pub fn domain_names(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.domains().map(|domain| domain.name()).collect();
        names.sort_unstable();
        names
    }

    /// Whether any limit falls back to `split`, for which the replicas have to count each other.
    pub fn uses_split(&self) -> bool {
        self.domains().any(|domain| match &domain.kind {
            DomainKind::Native(domain) => domain.uses_split(),
            DomainKind::Envoy(domain) => domain.uses_split(),
        })
    }

    /// Adds a domain, in place of any of the same name.
    pub fn insert(&mut self, domain: Arc<Domain>) {
        self.domains.insert(domain.name.as_bytes().into(), domain);
    }

    pub(crate) fn remove(&mut self, name: &str) {
        self.domains.remove(name.as_bytes());
    }

    pub(crate) fn shared_domain(&self, name: &str) -> Option<Arc<Domain>> {
        self.domains.get(name.as_bytes()).cloned()
    }
}

#[derive(Debug)]
pub struct Domain {
    name: String,
    settings: DomainSettings,
    kind: DomainKind,
    /// In a domain of Envoy's format: a root for each of its policies, and the run-time ones.
    run_time: Option<NativeDomain>,
}

#[derive(Debug)]
#[allow(
    clippy::large_enum_variant,
    reason = "a domain is behind an Arc already, and a box would slow each call"
)]
pub enum DomainKind {
    Native(NativeDomain),
    Envoy(Arc<EnvoyDomain>),
}

impl Domain {
    pub fn new(name: String, settings: DomainSettings, kind: DomainKind) -> Self {
        Self { name, settings, kind, run_time: None }
    }

    /// This domain of the files, given its policies compiled together with the run-time ones.
    pub(crate) fn with_run_time(&self, policies: NativeDomain) -> Self {
        let (kind, run_time) = match &self.kind {
            DomainKind::Native(_) => (DomainKind::Native(policies), None),
            DomainKind::Envoy(rules) => (DomainKind::Envoy(Arc::clone(rules)), Some(policies)),
        };
        Self { run_time, ..Self::new(self.name.clone(), self.settings.clone(), kind) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn settings(&self) -> &DomainSettings {
        &self.settings
    }

    pub fn kind(&self) -> &DomainKind {
        &self.kind
    }

    pub fn policy_count(&self) -> usize {
        match (&self.kind, &self.run_time) {
            (DomainKind::Native(domain), _) | (_, Some(domain)) => domain.policy_count(),
            (DomainKind::Envoy(domain), None) => domain.policy_names().len(),
        }
    }

    /// Each policy's [`Label::policy_index`](crate::Label::policy_index) and name, by index. The files'
    /// come first. There may be gaps, and a change may give an index to another policy.
    pub fn policies(&self) -> Box<dyn Iterator<Item = (usize, &str)> + '_> {
        match (&self.kind, &self.run_time) {
            (DomainKind::Native(domain), _) | (_, Some(domain)) => Box::new(domain.policies()),
            (DomainKind::Envoy(domain), None) => Box::new(domain.policy_names().into_iter().enumerate()),
        }
    }

    pub fn policy_names(&self) -> Vec<&str> {
        self.policies().map(|(_, name)| name).collect()
    }

    /// The native policy of this name that is in force, as it was written.
    pub fn definition(&self, name: &str) -> Option<&PolicyDef> {
        match &self.kind {
            DomainKind::Native(domain) => domain.definition(name),
            DomainKind::Envoy(_) => {
                self.run_time.as_ref()?.definition(name).filter(|it| it.layer == Layer::RunTime)
            }
        }
    }

    /// The charges that `call` makes. Their order does not depend on the order of policies or files.
    pub fn plan(&self, call: &Call) -> Result<Plan<'_>, CallError> {
        call.check_size()?;
        match &self.kind {
            DomainKind::Native(domain) => domain.plan(call),
            DomainKind::Envoy(domain) => domain.plan(call, self.run_time.as_ref()),
        }
    }

    /// What [`Domain::plan`] does with `call`, and why. It looks at every policy.
    pub fn explain(&self, call: &Call) -> Result<Explanation, CallError> {
        call.check_size()?;
        match &self.kind {
            DomainKind::Native(domain) => domain.explain(&self.name, call),
            DomainKind::Envoy(domain) => domain.explain(call, self.run_time.as_ref()),
        }
    }
}
