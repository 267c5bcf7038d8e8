//! Warnings: policies that can never apply, and rivals that only their names tell apart.
//!
//! A warning is always true, but not every such policy draws one. To keep loading quick, a policy in a
//! large family is compared only with a few siblings and with those that match a sample of its calls.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::NativeDomain;
use super::condition::Condition;
use super::family::Family;
use super::mistakes::{check_pattern, check_per};
use super::pattern::Pattern;
use super::policy::{Policy, PolicyId, Strength};
use super::view::{Subject, Value, View};
use crate::{Action, ConditionDef, Layer, Located, Problem, Problems};

/// Every policy is compared with this many of its first siblings, as many of its last, and at most as
/// many that the index finds.
const COMPARED: usize = 8;
/// Two lists of patterns with more pairs than this are not searched for a contradiction.
const MAX_PAIRS: usize = 4096;

impl NativeDomain {
    pub(crate) fn lint(&self, problems: &mut Problems) {
        let actions =
            Family::of(None, &Vec::from_iter(self.policies.by_id().filter(|it| is_final_action(it))));
        let mut tied = HashSet::default();
        for policy in self.policies.by_id() {
            problems.0.extend(check_per(self, policy).chain(check(self, policy, &actions, &mut tied)));
        }
    }

    /// All the warnings of one policy.
    pub(crate) fn lint_one(&self, name: &str, problems: &mut Problems) {
        let Some(policy) = self.policies.named(name) else { return };
        for ConditionDef { attribute, patterns } in &policy.definition.conditions {
            for Located { value, location } in patterns {
                let problem = check_pattern(value, attribute == "path");
                problems.0.extend(problem.map(|it| it.at(location).key(attribute)));
            }
        }
        problems.0.extend(check_per(self, policy));
        problems.0.extend(check(self, policy, &self.roots, &mut HashSet::default()));
    }
}

fn is_final_action(policy: &Policy) -> bool {
    policy.action.is_some() && policy.parent.is_none() && policy.overrides.is_empty() && !policy.shadow
}

/// `roots` holds at least the final actions, and `tied` the winners of the ties that were reported.
fn check(
    domain: &NativeDomain,
    policy: &Policy,
    roots: &Family,
    tied: &mut HashSet<PolicyId>,
) -> Option<Problem> {
    let rivals = rivals(domain, policy);
    let unconditional = policy.overrides.candidates(&View::new(&[]), &domain.policies);
    let cause = empty_list(domain, policy)
        .or_else(|| contradiction(domain, policy))
        .or_else(|| always_replaced(policy, unconditional.into_iter()))
        .or_else(|| {
            let actions = lookalikes(domain, policy, roots).filter(|it| is_final_action(it));
            always_settled(policy, actions.take(COMPARED))
        })
        .or_else(|| always_beaten(policy, rivals.iter().copied()));
    let problem = if let Some((cause, hint)) = cause {
        Problem::warning(format!("`{}` can never apply: {cause}", policy.name)).hint(hint)
    } else {
        // One warning for each winner, however many it beats.
        let rival = rivals.iter().find(|it| !tied.contains(&it.id) && ties(it, policy))?;
        tied.insert(rival.id);
        let message = format!(
            "`{}` and `{}` can match the same call, and only their names make `{0}` win",
            rival.name, policy.name
        );
        Problem::warning(message).hint("give the one that should win a higher `rank`")
    };
    Some(problem.at(&policy.definition.location).key("name"))
}

/// What is wrong, and a hint.
type Cause = Option<(String, &'static str)>;

fn empty_list(domain: &NativeDomain, policy: &Policy) -> Cause {
    let empty = policy.conditions.iter().find(|condition| condition.patterns.is_empty())?;
    Some((format!("its list for `{}` is empty", domain.names.text(empty.attribute)), "add a pattern"))
}

fn contradiction(domain: &NativeDomain, policy: &Policy) -> Cause {
    domain.policies.chain(policy.parent).find_map(|ancestor| {
        let clash = shared_conditions(policy, ancestor).find(|(own, other)| excludes(own, other))?;
        let attribute = domain.names.text(clash.0.attribute);
        let cause = format!("no `{attribute}` matches both it and `{}`, which it overrides", ancestor.name);
        Some((cause, "an override sees only the calls of the policy that it overrides"))
    })
}

fn always_replaced<'a>(policy: &Policy, mut overrides: impl Iterator<Item = &'a Policy>) -> Cause {
    let is_lasting = |it: &Policy| it.shadow == policy.shadow && it.layer == Layer::File;
    let total =
        overrides.find(|it| it.conditions.is_empty() && is_lasting(it) && !policy.limits.is_empty())?;
    Some((format!("`{}` overrides it for every call", total.name), "give the override a `match`"))
}

fn always_settled<'a>(policy: &Policy, mut actions: impl Iterator<Item = &'a Policy>) -> Cause {
    let action = |policy: &Policy| policy.action.as_ref().map(|(action, _)| *action);
    let prevails = |other: &Policy| action(policy) != Some(Action::Deny) && action(other) != action(policy);
    let other =
        actions.find(|other| policy.overrides.is_empty() && prevails(other) && covers(other, policy))?;
    let verb = if action(other) == Some(Action::Deny) { "denies" } else { "exempts" };
    Some((format!("`{}` {verb} all of its calls", other.name), "narrow that policy's `match`"))
}

fn always_beaten<'a>(policy: &Policy, mut rivals: impl Iterator<Item = &'a Policy>) -> Cause {
    let at_best = (strength(policy, <[_]>::first), Reverse(&policy.name));
    let winner = rivals.find(|rival| {
        (policy.shadow || !rival.shadow)
            && covers(rival, policy)
            && (strength(rival, <[_]>::last), Reverse(&rival.name)) > at_best
    })?;
    let cause = format!("its rival `{}` matches all of its calls, and wins", winner.name);
    Some((cause, "give it a higher `rank`, or narrow the rival's `match`"))
}

fn ties(winner: &Policy, loser: &Policy) -> bool {
    let (one, two) = (strength(winner, <[_]>::first), strength(loser, <[_]>::first));
    winner.name < loser.name
        && winner.shadow == loser.shadow
        && one == two
        && shared_conditions(winner, loser).all(|(one, two)| overlaps(one, two))
}

fn strength(policy: &Policy, pick: fn(&[Pattern]) -> Option<&Pattern>) -> Strength {
    policy.strength(policy.conditions.iter().filter_map(|it| Some(pick(&it.patterns)?.specificity)).collect())
}

fn rivals<'d>(domain: &'d NativeDomain, policy: &Policy) -> Vec<&'d Policy> {
    let Some(parent) = policy.parent else { return Vec::new() };
    let family = &domain.policies[parent].overrides;
    let siblings = || family.members(&domain.policies);
    let found = lookalikes(domain, policy, family).take(COMPARED);
    let mut rivals: Vec<_> =
        found.chain(siblings().take(COMPARED)).chain(siblings().rev().take(COMPARED)).collect();
    rivals.retain(|rival| rival.id != policy.id);
    rivals.sort_unstable_by_key(|rival| rival.id);
    rivals.dedup_by_key(|rival| rival.id);
    rivals
}

/// Members of `family` that may match a sample of the calls of `policy`.
fn lookalikes<'d>(
    domain: &'d NativeDomain,
    policy: &Policy,
    family: &Family,
) -> impl Iterator<Item = &'d Policy> {
    let samples: Vec<_> = policy
        .conditions
        .iter()
        .filter_map(|it| Some((it.attribute, it.patterns.first()?.sample())))
        .collect();
    let mut view = View::new(&[]);
    for (attribute, sample) in &samples {
        view.bind(Value { attribute: *attribute, subject: Subject::new(sample), from: Default::default() });
    }
    family.candidates(&view, &domain.policies).into_iter()
}

/// Pairs of conditions that look at the same value.
fn shared_conditions<'a>(
    one: &'a Policy,
    two: &'a Policy,
) -> impl Iterator<Item = (&'a Condition, &'a Condition)> {
    let pairs = one.conditions.iter().filter_map(|it| Some((it, two.condition(it.attribute)?)));
    pairs.filter(|(it, _)| !one.sets(it.attribute) && !two.sets(it.attribute))
}

fn covers(outer: &Policy, inner: &Policy) -> bool {
    let covers_all = |(outer, inner): &(&Condition, &Condition)| {
        let covered =
            |it: &Pattern| outer.find(Subject::new(&it.sample()), |other| other.covers(it)).is_some();
        inner.patterns.iter().all(covered)
    };
    shared_conditions(outer, inner).filter(covers_all).count() == outer.conditions.len()
}

fn overlaps(one: &Condition, two: &Condition) -> bool {
    let reaches = |from: &Condition, to: &Condition| {
        from.patterns.iter().take(COMPARED * COMPARED).any(|pattern| {
            let sample = pattern.sample();
            to.find(Subject::new(&sample), |other| other.accepts(&sample)).is_some()
                && pattern.accepts(&sample)
        })
    };
    reaches(one, two) || reaches(two, one)
}

fn excludes(one: &Condition, two: &Condition) -> bool {
    one.patterns.len() * two.patterns.len() <= MAX_PAIRS
        && one.patterns.iter().all(|pattern| two.patterns.iter().all(|other| pattern.excludes(other)))
}
