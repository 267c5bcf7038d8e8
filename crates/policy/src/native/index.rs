//! Narrows a set of sibling policies to the few that a call may match.
//!
//! Each policy has needs: `tenant` equals `acme`; `path` contains `/exports/`. It is filed under the
//! need that it shares with the fewest others, and a crowded entry is split again by the needs that are
//! left. So of 100 tenants with 100 routes each, two look-ups leave one policy.

use std::collections::BTreeMap;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::keys::{Key, KeyMap};
use super::names::AttributeId;
use super::policy::{Policy, PolicyId};
use super::view::View;

/// A policy matches only if one of `keys` holds of `attribute`.
#[derive(Debug)]
pub(super) struct Need {
    pub attribute: AttributeId,
    pub keys: Vec<Key>,
}

/// Trying this many policies is as quick as one more look-up.
const FEW: usize = 3;
/// A policy with two long lists would be filed under every pair of their values. Past this many
/// entries, it is filed by its first list alone.
const MAX_COPIES: usize = 256;

pub(super) type Candidates = SmallVec<[PolicyId; 16]>;

#[derive(Debug, Default)]
pub(super) struct Index {
    always: Vec<PolicyId>,
    /// Sorted.
    by_attribute: Vec<(AttributeId, KeyMap<Index>)>,
}

#[derive(Clone)]
struct Member<'a> {
    id: PolicyId,
    needs: SmallVec<[&'a Need; 4]>,
    copies: usize,
}

type Counts<'a> = HashMap<(AttributeId, &'a Key), usize>;

impl<'a> Member<'a> {
    fn take_rarest_need(&mut self, counts: &Counts<'a>) -> Option<&'a Need> {
        let affordable = |need: &Need| self.copies == 1 || self.copies * need.keys.len() <= MAX_COPIES;
        let crowd = |need: &'a Need| need.keys.iter().map(|key| counts[&(need.attribute, key)]).max();
        let choices = self.needs.iter().enumerate().filter(|(_, need)| affordable(need));
        let (position, _) =
            choices.min_by_key(|(_, need)| (need.keys.contains(&Key::Anything), crowd(need)))?;
        let need = self.needs.remove(position);
        self.copies *= need.keys.len();
        Some(need)
    }
}

impl Index {
    pub fn of<'p>(policies: impl Iterator<Item = &'p Policy>) -> Self {
        let needs: Vec<_> = policies.map(|policy| (policy.id, policy.needs())).collect();
        let members =
            needs.iter().map(|(id, needs)| Member { id: *id, needs: needs.iter().collect(), copies: 1 });
        Self::build(members.collect())
    }

    fn build(members: Vec<Member>) -> Self {
        if members.len() <= FEW {
            return Self { always: members.iter().map(|member| member.id).collect(), ..Self::default() };
        }
        let mut counts = Counts::default();
        for &need in members.iter().flat_map(|member| &member.needs) {
            need.keys.iter().for_each(|key| *counts.entry((need.attribute, key)).or_default() += 1);
        }
        let mut always = Vec::new();
        let mut filed = BTreeMap::<AttributeId, HashMap<&Key, Vec<Member>>>::new();
        for mut member in members {
            let Some(need) = member.take_rarest_need(&counts) else {
                always.push(member.id);
                continue;
            };
            let entries = filed.entry(need.attribute).or_default();
            need.keys.iter().for_each(|key| entries.entry(key).or_default().push(member.clone()));
        }
        let by_attribute = filed.into_iter().map(|(attribute, entries)| {
            (attribute, KeyMap::new(entries.into_iter().map(|(key, members)| (key, Self::build(members)))))
        });
        Self { always, by_attribute: by_attribute.collect() }
    }

    /// Adds every policy that matches, and perhaps a few that do not. One may come twice.
    pub fn collect(&self, view: &View, found: &mut Candidates) {
        found.extend_from_slice(&self.always);
        if self.by_attribute.is_empty() {
            return;
        }
        for value in view.all() {
            if let Ok(at) = self.by_attribute.binary_search_by_key(&value.attribute, |entry| entry.0) {
                self.by_attribute[at].1.find(value.subject, |narrower| narrower.collect(view, found));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::view::{Given, Value, View};
    use crate::{Attribute, Call, DomainKind, Source, load};

    /// Counts the work instead of timing it.
    #[test]
    fn a_call_meets_a_few_of_ten_thousand_policies() {
        let conditions = |n: usize| match n % 6 {
            0 => format!("tenant = 't{n}'"),
            1 => format!("url = '/api/*/s{n}/**'"),
            2 => format!("url = {{ regex = '(?i)^/api/v[0-9]+/(r{n}|q{n})/.+' }}"),
            3 => format!("url = {{ prefix = '/api/v1/p{n}/' }}"),
            4 => format!("ip = {{ cidr = '10.{}.{}.0/24' }}", n / 256, n % 256),
            _ => format!("tenant = 'grid{}', url = '/api/**/g{}/*'", n / 300, n % 300),
        };
        let table =
            |n| format!("[[policy]]\ndomain='d'\nname='{n:04}'\nlimits=[]\nmatch={{{}}}\n", conditions(n));
        let rules = load(None, &[Source::new("many.toml", (0..10_000).map(table).collect::<String>())])
            .unwrap()
            .rules;
        let DomainKind::Native(domain) = rules.domain(b"d").unwrap().kind() else { panic!("not native") };

        let pairs =
            [("tenant", "t6"), ("tenant", "grid3"), ("ip", "10.0.4.9"), ("url", "/api/v1/p9/s7/Q8/g11/x")];
        let attributes = pairs.map(|(key, value)| Attribute::new(key, value));
        let mut given = Given::default();
        given.read(&Call::new(&attributes), &domain.names);
        let values: &[Value] = &given.values;
        let found = domain.roots.candidates(&View::new(values), &domain.policies);
        assert_eq!(Vec::from_iter(found.iter().map(|policy| policy.id)), [4, 6, 7, 8, 9, 911]);
    }
}
