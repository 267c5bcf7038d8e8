//! Run-time policies in a domain of Envoy's format, where each rule is a root without limits.

use quotaline_core::Limit;

use super::NativeDomain;
use super::names::AttributeId;
use super::policy::Policy;
use super::view::{Given, Value, View};
use crate::{Attribute, Call, Label, Layer};

#[derive(Clone, Copy)]
pub(crate) struct Override<'d> {
    pub name: &'d str,
    pub limits: &'d [(Limit, Label)],
}

impl NativeDomain {
    /// The policy that takes the place of `rule`, for a descriptor with these entries.
    pub(crate) fn override_of(&self, rule: &Label, entries: &[Attribute]) -> Option<Override<'_>> {
        // The rules are the first policies, in their own order.
        let root = self.policies.get(rule.policy_index).filter(|root| root.shadow == rule.shadow)?;
        if root.overrides.is_empty() && root.layer == Layer::File {
            return None;
        }
        let mut given = Given::default();
        given.read(&Call::new(entries), &self.names);
        let winner = match given.values.iter().find(|value| value.attribute == AttributeId::PATH) {
            None => self.last_override(root, &mut View::new(&given.values)),
            Some(path) => self.for_every_reading(root, path, &given.values),
        };
        winner
            .filter(|winner| winner.layer == Layer::RunTime)
            .map(|it| Override { name: &it.name, limits: &it.limits })
    }

    /// No spelling of a path earns an override that the other reading does not have.
    fn for_every_reading<'d>(
        &'d self,
        root: &'d Policy,
        path: &Value,
        given: &[Value],
    ) -> Option<&'d Policy> {
        let mut agreed = None::<&Policy>;
        let agreement = self.path_style.readings(path.subject.bytes, |subject| {
            let mut view = View::new(given);
            view.bind(Value { subject, ..*path });
            let winner = self.last_override(root, &mut view).ok_or(())?;
            if agreed.get_or_insert(winner).id == winner.id { Ok(()) } else { Err(()) }
        });
        agreement.ok().and(agreed)
    }

    fn last_override<'d: 'v, 'v>(
        &'d self,
        mut policy: &'d Policy,
        view: &mut View<'v>,
    ) -> Option<&'d Policy> {
        loop {
            policy.test(view, |_| {}).ok()?;
            match policy.strongest_override(view, &self.policies, true) {
                Some(winner) => policy = winner,
                None => return Some(policy),
            }
        }
    }
}
