//! Compiled rules: an immutable snapshot that calls share.

use std::sync::Arc;

use foldhash::HashMap;

use crate::envoy::EnvoyDomain;
use crate::{Call, CallError, DomainSettings, Explanation, NativeDomain, Plan};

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
}

#[derive(Debug)]
pub struct Domain {
    name: String,
    settings: DomainSettings,
    kind: DomainKind,
}

#[derive(Debug)]
pub enum DomainKind {
    Native(NativeDomain),
    Envoy(Box<EnvoyDomain>),
}

impl Domain {
    pub fn new(name: String, settings: DomainSettings, kind: DomainKind) -> Self {
        Self { name, settings, kind }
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

    /// In the order of [`Label::policy_index`](crate::Label::policy_index).
    pub fn policy_names(&self) -> Vec<&str> {
        match &self.kind {
            DomainKind::Native(domain) => domain.policy_names(),
            DomainKind::Envoy(domain) => domain.policy_names(),
        }
    }

    /// The charges that `call` makes. Their order does not depend on the order of policies or files.
    pub fn plan(&self, call: &Call) -> Result<Plan<'_>, CallError> {
        call.check_size()?;
        match &self.kind {
            DomainKind::Native(domain) => domain.plan(call),
            DomainKind::Envoy(domain) => domain.plan(call),
        }
    }

    /// What [`Domain::plan`] does with `call`, and why. It looks at every policy.
    pub fn explain(&self, call: &Call) -> Result<Explanation, CallError> {
        call.check_size()?;
        match &self.kind {
            DomainKind::Native(domain) => domain.explain(&self.name, call),
            DomainKind::Envoy(domain) => domain.explain(call),
        }
    }
}
