//! Explains a call by watching the walk that plans it.

use std::collections::BTreeMap;

use quotaline_core::{Amount, Scope};

use super::NativeDomain;
use super::condition::Condition;
use super::names::AttributeId;
use super::policy::{Policy, PolicyId, Strength};
use super::view::View;
use super::walk::{self, Trace};
use crate::{
    Action, Applied, Call, CallError, CounterName, Explanation, PatternDef, Plan, Skipped, describe_limit,
};

struct Recorder<'d> {
    domain: &'d NativeDomain,
    paths: Vec<String>,
    /// For each policy that was tried, its strength or why it does not match.
    tried: BTreeMap<PolicyId, Result<Strength, String>>,
    /// By parent. Those of the enforced pass come first.
    winners: BTreeMap<PolicyId, Vec<&'d Policy>>,
    applied: Vec<(PolicyId, Applied)>,
}

impl NativeDomain {
    pub(crate) fn explain(&self, name: &str, call: &Call) -> Result<Explanation, CallError> {
        let (tried, winners) = (BTreeMap::new(), BTreeMap::new());
        let mut recorder = Recorder { domain: self, paths: Vec::new(), tried, winners, applied: Vec::new() };
        let plan = walk::plan(self, call, &mut recorder)?;
        let (applied, overruled): (Vec<_>, Vec<_>) =
            std::mem::take(&mut recorder.applied).into_iter().partition(|(id, it)| stands(*id, it, &plan));
        let among = |list: &[(PolicyId, Applied)], policy: &Policy| list.iter().any(|it| it.0 == policy.id);
        let skipped =
            self.policies.by_name().filter(|policy| !among(&applied, policy)).map(|policy| Skipped {
                policy: policy.name.clone(),
                location: policy.definition.location.to_string(),
                reason: recorder.reason(policy, among(&overruled, policy), &plan),
            });
        Ok(Explanation {
            domain: name.to_owned(),
            skipped: skipped.collect(),
            applied: applied.into_iter().map(|(_, applied)| applied).collect(),
            paths: recorder.paths,
            missing_attributes: plan.missing_attributes.iter().map(|name| text(name)).collect(),
        })
    }
}

/// Whether what the walk found is still in the plan.
fn stands(id: PolicyId, applied: &Applied, plan: &Plan) -> bool {
    match plan.action {
        Some(action) => action.label.policy_index == id,
        None if applied.limits.is_empty() => applied.shadow || applied.action.is_none(),
        None => plan.origins.iter().any(|origin| origin.label.policy_index == id),
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

impl<'d> Trace<'d> for Recorder<'d> {
    fn choosing<'v>(&mut self, parent: Option<&Policy>, view: &mut View<'v>)
    where
        'd: 'v,
    {
        let path = view.values(AttributeId::PATH).next().map(|path| text(path.subject.bytes));
        self.paths.extend(path.filter(|path| !self.paths.contains(path)));
        for policy in self.domain.policies.by_id().filter(|it| it.parent == parent.map(|parent| parent.id)) {
            let mark = view.mark();
            let mut specificities = smallvec::SmallVec::new();
            let outcome = match policy.test(view, |pattern| specificities.push(pattern.specificity)) {
                Ok(_) => Ok(policy.strength(specificities)),
                Err(condition) => Err(self.mismatch(condition, view)),
            };
            view.rewind(mark);
            if !matches!(self.tried.get(&policy.id), Some(Ok(_))) {
                self.tried.insert(policy.id, outcome);
            }
        }
    }

    fn replaced(&mut self, parent: &'d Policy, winner: &'d Policy) {
        self.winners.entry(parent.id).or_default().push(winner);
    }

    fn applied(&mut self, policy: &'d Policy, values: &[&[u8]], amount: Amount) {
        let (domain, counting) = (self.domain, &policy.counting);
        let names = counting.per.iter().map(|attribute| domain.names.text(*attribute));
        let counter = CounterName {
            policy: domain.policies[counting.owner].name.clone(),
            values: names.zip(values.iter().map(|value| text(value))).collect(),
            local: counting.scope == Scope::Local,
            resettable: policy.limits.iter().any(|(_, label)| label.resettable),
        };
        let ancestors = std::iter::successors(policy.parent, |id| domain.policies[*id].parent);
        let applied = Applied {
            policy: policy.name.clone(),
            location: policy.definition.location.to_string(),
            shadow: policy.shadow,
            replaces: ancestors.map(|id| domain.policies[id].name.clone()).collect(),
            action: policy.action.as_ref().map(|(action, _)| *action),
            limits: policy.limits.iter().map(|(limit, _)| describe_limit(limit)).collect(),
            counter: (!policy.limits.is_empty()).then_some(counter),
            cost: amount.get(),
            cost_key: counting.cost_key.clone(),
        };
        if !self.applied.iter().any(|(_, known)| *known == applied) {
            self.applied.push((policy.id, applied));
        }
    }
}

impl Recorder<'_> {
    fn mismatch(&self, condition: &Condition, view: &View) -> String {
        const SHOWN: usize = 5;
        let patterns = condition.patterns.iter().take(SHOWN).map(|pattern| describe(&pattern.definition));
        let more = condition.patterns.len().saturating_sub(SHOWN);
        let wanted: Vec<_> = patterns.chain((more > 0).then(|| format!("one of {more} more"))).collect();
        let wanted = if wanted.is_empty() { "in an empty list".into() } else { wanted.join(" or ") };
        let values: Vec<_> =
            view.values(condition.attribute).map(|it| format!("{:?}", text(it.subject.bytes))).collect();
        let found = if values.is_empty() { "absent".into() } else { values.join(" and ") };
        format!("{} must be {wanted}, but is {found}", self.domain.names.text(condition.attribute))
    }

    fn reason(&self, policy: &Policy, overruled: bool, plan: &Plan) -> String {
        let winner_under = |parent: PolicyId| {
            self.winners.get(&parent)?.iter().rfind(|winner| policy.shadow || !winner.shadow)
        };
        let rival = policy.parent.and_then(winner_under).filter(|winner| winner.id != policy.id);
        let parent = policy.parent.map(|id| &self.domain.policies[id].name);
        match (self.tried.get(&policy.id), rival, winner_under(policy.id)) {
            (Some(Err(mismatch)), ..) => mismatch.clone(),
            _ if overruled || (policy.shadow && plan.action.is_some()) => overruling(plan),
            (None, ..) => {
                format!("it overrides {}, which the call does not reach", parent.map_or("", |it| it))
            }
            (Some(Ok(_)), _, Some(winner)) => format!("{} overrides it", winner.name),
            (Some(Ok(own)), Some(rival), _) => {
                let theirs = self.tried.get(&rival.id).and_then(|it| it.as_ref().ok()).unwrap_or(own);
                format!("its rival {} wins, {}", rival.name, advantage(theirs, own))
            }
            _ => overruling(plan),
        }
    }
}

fn overruling(plan: &Plan) -> String {
    match plan.action.map(|it| (it.action, text(&it.label.policy))) {
        Some((Action::Deny, name)) => format!("{name} denies the call"),
        Some((Action::Exempt, name)) => format!("{name} exempts the call"),
        None => "it matches only one reading of the path or one value of a key, and another prevails".into(),
    }
}

fn advantage(winner: &Strength, loser: &Strength) -> &'static str {
    if winner.rank != loser.rank {
        "with a higher rank"
    } else if winner.layer != loser.layer {
        "as a run-time policy"
    } else if winner.attributes != loser.attributes {
        "by matching more attributes"
    } else if winner.specificities != loser.specificities {
        "with a more specific pattern"
    } else {
        "by its name alone"
    }
}

fn describe(pattern: &PatternDef) -> String {
    match pattern {
        PatternDef::Text(text) | PatternDef::Exact(text) => format!("{text:?}"),
        PatternDef::Prefix(text) => format!("prefixed by {text:?}"),
        PatternDef::Regex(text) => format!("a match of the regex {text}"),
        PatternDef::Cidr(text) => format!("within {text}"),
        PatternDef::Present(true) => "present".into(),
        PatternDef::Present(false) => "absent".into(),
    }
}
