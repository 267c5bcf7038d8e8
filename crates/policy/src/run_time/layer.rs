//! The run-time policies of one domain, and what they make of its files' rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use rpds::RedBlackTreeMapSync;

use super::{Change, over_envoy};
use crate::native::{Fault, MAX_CHAIN};
use crate::{Domain, DomainKind, NativeDomain, PolicyDef, Problem, Problems, Severity};

/// Past this many changes at once, compiling the domain is about as quick.
const MOST_EDITS: usize = 1000;

pub(super) type ByName = RedBlackTreeMapSync<String, Arc<PolicyDef>>;

#[derive(Clone, Debug)]
pub(super) struct DomainLayer {
    name: String,
    files: Option<Arc<Domain>>,
    /// The files' policies, in the order of their ids.
    below: Arc<[Arc<PolicyDef>]>,
    below_by_name: ByName,
    policies: ByName,
    set_aside: RedBlackTreeMapSync<String, (Arc<PolicyDef>, Problems)>,
    /// `None` until it is first needed.
    compiled: Option<NativeDomain>,
}

impl DomainLayer {
    pub fn new(name: &str, files: Option<Arc<Domain>>) -> Self {
        let below: Arc<[_]> = match files.as_deref().map(Domain::kind) {
            Some(DomainKind::Native(domain)) => domain.definitions().cloned().collect(),
            Some(DomainKind::Envoy(domain)) => over_envoy::roots(name, domain).collect(),
            None => Arc::default(),
        };
        Self {
            name: name.to_owned(),
            files,
            below_by_name: below.iter().map(|it| (it.name.clone(), Arc::clone(it))).collect(),
            below,
            policies: Default::default(),
            set_aside: Default::default(),
            compiled: None,
        }
    }

    /// The same policies over other files.
    pub fn over(&self, files: Option<Arc<Domain>>) -> Self {
        Self { policies: self.policies.clone(), ..Self::new(&self.name, files) }.changed(&[])
    }

    pub fn is_empty(&self) -> bool {
        self.policies.is_empty()
    }

    pub fn in_force(&self) -> Option<Arc<Domain>> {
        let Some(compiled) = self.compiled.clone().filter(|_| self.policies.size() > self.set_aside.size())
        else {
            return self.files.clone();
        };
        Some(Arc::new(match &self.files {
            Some(files) => files.with_run_time(compiled),
            None => Domain::new(self.name.clone(), Default::default(), DomainKind::Native(compiled)),
        }))
    }

    pub fn problem(&self, name: &str) -> Option<&Problems> {
        self.set_aside.get(name).map(|(_, problems)| problems)
    }

    pub fn set_aside(&self) -> impl Iterator<Item = (&PolicyDef, &Problems)> {
        self.set_aside.values().map(|(policy, problems)| (&**policy, problems))
    }

    pub fn set_aside_count(&self) -> usize {
        self.set_aside.size()
    }

    pub fn changed(mut self, changes: &[&Change]) -> Self {
        let mut compiled = self.compiled.take().filter(|_| changes.len() <= MOST_EDITS);
        for change in changes {
            let has_effect = match change {
                Change::Put(policy) => {
                    self.policies.insert_mut(policy.name.clone(), Arc::clone(policy));
                    true
                }
                Change::Delete { name, .. } => self.policies.remove_mut(name),
            };
            if has_effect {
                compiled = compiled.and_then(|compiled| self.edit(compiled, change.name()));
            }
        }
        self.compiled = Some(compiled.unwrap_or_else(|| self.compile()));
        self
    }

    /// Brings one policy up to date, if that can affect no other.
    fn edit(&self, compiled: NativeDomain, name: &str) -> Option<NativeDomain> {
        let is_set_aside = |name: &str| self.set_aside.contains_key(name);
        let overrides_it = |policy: &PolicyDef| policy.overrides.as_ref().is_some_and(|it| it.value == name);
        let versions = [self.policies.get(name), self.below_by_name.get(name)].into_iter().flatten();
        let mut above = versions.flat_map(|policy| self.chain(policy));
        if is_set_aside(name)
            || above.any(|it| is_set_aside(&it.name))
            || self.set_aside().any(|(it, _)| overrides_it(it))
        {
            return None;
        }
        match self.topmost(name) {
            Some(policy) => compiled.with_policy(policy).filter(|_| self.misfit(policy).is_none()),
            None => compiled.without_policy(name),
        }
    }

    /// Sets policies aside until the rest compile. Each round uncovers the overrides of the last one's.
    fn compile(&mut self) -> NativeDomain {
        let misfits = self.policies.values().filter_map(|it| Some((Arc::clone(it), self.misfit(it)?.into())));
        self.set_aside = misfits.map(|entry| (entry.0.name.clone(), entry)).collect();
        let settings = self.files.as_ref().map(|it| it.settings().clone()).unwrap_or_default();
        loop {
            let fitting = |policy: &&Arc<PolicyDef>| !self.set_aside.contains_key(&policy.name);
            let replaced =
                self.below.iter().map(|it| self.policies.get(&it.name).filter(fitting).unwrap_or(it));
            let added = self
                .policies
                .values()
                .filter(fitting)
                .filter(|it| !self.below_by_name.contains_key(&it.name));
            let definitions = replaced.chain(added).cloned().collect();
            let (compiled, faults) = NativeDomain::compile(&self.name, &settings, definitions);
            let culprits = self.culprits(faults);
            if culprits.is_empty() {
                return compiled;
            }
            culprits.into_iter().for_each(|(name, culprit)| self.set_aside.insert_mut(name, culprit));
        }
    }

    /// The files compile by themselves, so a fault in one of theirs comes from a run-time policy above it.
    fn culprits(&self, faults: Vec<Fault>) -> BTreeMap<String, (Arc<PolicyDef>, Problems)> {
        let mut culprits = BTreeMap::new();
        for Fault { policy, problem } in
            faults.into_iter().filter(|it| it.problem.severity == Severity::Error)
        {
            let in_files =
                |policy: &&Arc<PolicyDef>| self.below_by_name.get(&policy.overrides.as_ref()?.value);
            let above = std::iter::successors(Some(&policy), in_files);
            let run_time = above.filter(|it| !self.set_aside.contains_key(&it.name));
            if let Some(culprit) = { run_time }.find_map(|it| self.policies.get(&it.name)) {
                let entry = culprits.entry(culprit.name.clone());
                entry.or_insert_with(|| (Arc::clone(culprit), Problems::default())).1.push(problem);
            }
        }
        culprits
    }

    /// What `changes` have done since `before`.
    pub fn review(&self, before: Option<&Self>, changes: &[&Change], problems: &mut Problems) {
        let changed: foldhash::HashSet<_> = changes.iter().map(|change| change.name()).collect();
        for (policy, faults) in self.set_aside() {
            if changed.contains(&*policy.name) {
                problems.0.extend(faults.iter().cloned());
            } else if before.is_none_or(|before| before.problem(&policy.name).is_none()) {
                let cause = faults.iter().next().map_or("", |fault| &fault.message);
                let message = format!("the run-time policy `{}` would no longer fit: {cause}", policy.name);
                problems.push(Problem::error(message).hint("change or delete that policy first"));
            }
        }
        let Some(compiled) = self.compiled.as_ref().filter(|_| !problems.has_errors()) else { return };
        for change in changes.iter().filter(|change| matches!(change, Change::Put(_))) {
            compiled.lint_one(change.name(), problems);
        }
    }

    fn misfit(&self, policy: &PolicyDef) -> Option<Problem> {
        let is_envoy = matches!(self.files.as_deref()?.kind(), DomainKind::Envoy(_));
        let is_checked = is_envoy && self.policies.contains_key(&policy.name);
        is_checked.then(|| over_envoy::misfit(policy, &self.below_by_name)).flatten()
    }

    fn topmost(&self, name: &str) -> Option<&Arc<PolicyDef>> {
        self.policies.get(name).or_else(|| self.below_by_name.get(name))
    }

    /// The policy, the one that it would override if all were in force, and so on.
    fn chain<'a>(&'a self, policy: &'a PolicyDef) -> impl Iterator<Item = &'a PolicyDef> {
        let parent = |policy: &&PolicyDef| self.topmost(&policy.overrides.as_ref()?.value).map(|it| &**it);
        std::iter::successors(Some(policy), parent).take(2 * MAX_CHAIN)
    }
}
