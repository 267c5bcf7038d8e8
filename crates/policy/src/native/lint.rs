//! Warnings: policies that can never apply, and rivals that only their names tell apart.
//!
//! A warning is always true, but not every such policy draws one. To keep loading quick, a policy in a
//! large family is compared only with a few siblings and with those that match a sample of its calls.

use foldhash::HashSet;

use super::NativeDomain;
use super::compile::Families;
use super::condition::Condition;
use super::index::{Candidates, Index};
use super::pattern::Pattern;
use super::policy::{Policy, PolicyId, Strength};
use super::view::{Subject, Value, View};
use crate::{Action, Layer, PatternDef, Problem, Problems};

/// Every policy is compared with this many of its first siblings, as many of its last, and at most as
/// many that the index finds.
const COMPARED: usize = 8;
/// Two lists of patterns with more pairs than this are not searched for a contradiction.
const MAX_PAIRS: usize = 4096;

pub(super) fn check_pattern(pattern: &PatternDef, is_path: bool) -> Option<Problem> {
    let (PatternDef::Text(text) | PatternDef::Exact(text) | PatternDef::Prefix(text)) = pattern else {
        return None;
    };
    let is_prefix = matches!(pattern, PatternDef::Prefix(_));
    if let Some(part) = ["?", "#", "//", "/./", "/../"].into_iter().find(|it| is_path && text.contains(it)) {
        let problem =
            Problem::warning(format!("`{text}` can never match: a normalised path has no `{part}`"));
        Some(problem.hint("the query is dropped, and `//`, `.` and `..` are resolved"))
    } else if is_prefix && text.ends_with('*') {
        Some(Problem::warning("a `*` in a prefix is plain text").hint("remove it"))
    } else {
        None
    }
}

pub(super) fn check(domain: &NativeDomain, families: &Families, problems: &mut Problems) {
    let policies = &domain.policies;
    let is_final_action =
        |it: &&Policy| it.action.is_some() && it.parent.is_none() && it.overrides.is_empty();
    let actions = Index::of(policies.iter().filter(is_final_action).filter(|it| !it.shadow));
    let mut tied = HashSet::default();
    for policy in policies {
        let siblings = policy.parent.map(|id| (&policies[id].overrides, &families[&Some(id)]));
        let rivals = siblings.map(|(index, all)| rivals(policy, index, all)).unwrap_or_default();
        let rivals = || rivals.iter().map(|id| &policies[*id]);
        let own_overrides = families.get(&Some(policy.id)).into_iter().flatten().map(|id| &policies[*id]);
        let cause = empty_list(domain, policy)
            .or_else(|| contradiction(domain, policy))
            .or_else(|| always_replaced(policy, own_overrides))
            .or_else(|| always_settled(policy, lookalikes(policy, &actions).iter().map(|id| &policies[*id])))
            .or_else(|| always_beaten(policy, rivals()));
        if let Some((cause, hint)) = cause {
            let problem = Problem::warning(format!("`{}` can never apply: {cause}", policy.name));
            problems.push(problem.at(&policy.location).key("name").hint(hint));
        } else if let Some(rival) = rivals().find(|it| !tied.contains(&it.id) && ties(it, policy)) {
            // One warning for each winner, however many it beats.
            tied.insert(rival.id);
            let message = format!(
                "`{}` and `{}` can match the same call, and only their names make `{0}` win",
                rival.name, policy.name
            );
            let hint = "give the one that should win a higher `rank`";
            problems.push(Problem::warning(message).at(&policy.location).key("name").hint(hint));
        }
    }
}

/// What is wrong, and a hint.
type Cause = Option<(String, &'static str)>;

fn empty_list(domain: &NativeDomain, policy: &Policy) -> Cause {
    let empty = policy.conditions.iter().find(|condition| condition.patterns.is_empty())?;
    Some((format!("its list for `{}` is empty", domain.names.text(empty.attribute)), "add a pattern"))
}

fn contradiction(domain: &NativeDomain, policy: &Policy) -> Cause {
    let parent = |policy: &Policy| policy.parent.map(|id| &domain.policies[id]);
    std::iter::successors(parent(policy), |it| parent(it)).find_map(|ancestor| {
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
    let at_best = strength(policy, <[_]>::first);
    let winner = rivals.find(|rival| {
        (policy.shadow || !rival.shadow) && covers(rival, policy) && strength(rival, <[_]>::last) > at_best
    })?;
    let cause = format!("its rival `{}` matches all of its calls, and wins", winner.name);
    Some((cause, "give it a higher `rank`, or narrow the rival's `match`"))
}

fn ties(winner: &Policy, loser: &Policy) -> bool {
    let (one, two) = (strength(winner, <[_]>::first), strength(loser, <[_]>::first));
    winner.id < loser.id
        && winner.shadow == loser.shadow
        && Strength { name: two.name, ..one } == two
        && shared_conditions(winner, loser).all(|(one, two)| overlaps(one, two))
}

fn strength(policy: &Policy, pick: fn(&[Pattern]) -> Option<&Pattern>) -> Strength {
    policy.strength(policy.conditions.iter().filter_map(|it| Some(pick(&it.patterns)?.specificity)).collect())
}

fn rivals(policy: &Policy, index: &Index, siblings: &[PolicyId]) -> Candidates {
    let mut rivals = lookalikes(policy, index);
    rivals.extend(siblings.iter().take(COMPARED).chain(siblings.iter().rev().take(COMPARED)).copied());
    rivals.retain(|id| *id != policy.id);
    rivals.sort_unstable();
    rivals.dedup();
    rivals
}

/// Policies of `index` that may match a sample of the calls of `policy`.
fn lookalikes(policy: &Policy, index: &Index) -> Candidates {
    let samples: Vec<_> = policy
        .conditions
        .iter()
        .filter_map(|it| Some((it.attribute, it.patterns.first()?.sample())))
        .collect();
    let mut view = View::new(&[]);
    for (attribute, sample) in &samples {
        view.bind(Value { attribute: *attribute, subject: Subject::new(sample), from: Default::default() });
    }
    let mut found = index.candidates(&view);
    found.truncate(COMPARED);
    found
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
