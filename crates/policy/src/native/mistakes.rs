//! Warnings about a pattern or a `per` that is valid, but hardly means what its author meant.

use super::policy::Policy;
use super::{NativeDomain, parse_network};
use crate::{PatternDef, Problem};

pub(super) fn check_pattern(pattern: &PatternDef, is_path: bool) -> Option<Problem> {
    let (text, mistaken) = match pattern {
        PatternDef::Text(text) | PatternDef::Prefix(text) => (text, other_syntax(text, is_path)),
        // `exact` says that the text is meant as it stands.
        PatternDef::Exact(text) => (text, None),
        _ => return None,
    };
    mistaken.or_else(|| is_path.then(|| impossible_path(text))?).or_else(|| {
        let has_star = matches!(pattern, PatternDef::Prefix(_)) && text.ends_with('*');
        has_star.then(|| Problem::warning("a `*` in a prefix is plain text").hint("remove it"))
    })
}

/// Text in the syntax of another kind of pattern.
fn other_syntax(text: &str, is_path: bool) -> Option<Problem> {
    let (message, hint) = if text.contains('/') && parse_network(text).is_some() {
        (format!("`{text}` is read as text, not as a network"), format!("write {{ cidr = \"{text}\" }}"))
    } else if is_regex(text, is_path) {
        (format!("`{text}` is read as text, not as a regex"), format!("write {{ regex = '{text}' }}"))
    } else {
        let mut names = text.split('/').filter_map(|segment| segment.strip_prefix(':'));
        let name = names.find(|name| is_path && name.starts_with(|c: char| c.is_alphabetic() || c == '_'))?;
        (format!("`:{name}` is plain text in a path"), format!("write `{{{name}}}` to match any segment"))
    };
    Some(Problem::warning(message).hint(hint))
}

/// `.*` alone proves nothing: `10.0.*`, `/report.*` and `/**/.*` are sound wildcards.
fn is_regex(text: &str, is_path: bool) -> bool {
    const SIGNS: [&str; 7] = [r"\d+", r"\w+", r"\.", "]+", "(?", "(.*)", "/.+"];
    text.starts_with('^')
        || text.starts_with(".*")
        || (is_path && text.ends_with('$'))
        || (text.contains("/.*") && !text.contains("**"))
        || SIGNS.iter().any(|sign| text.contains(sign))
}

fn impossible_path(text: &str) -> Option<Problem> {
    if !text.is_empty() && !text.starts_with(['/', '*']) {
        let problem = Problem::warning(format!("`{text}` can never match a path that starts with `/`"));
        return Some(problem.hint("start it with `/`, and leave out any scheme, host or method"));
    }
    let part = ["?", "#", "//", "/./", "/../"].into_iter().find(|it| text.contains(it))?;
    let problem = Problem::warning(format!("`{text}` can never match: a normalised path has no `{part}`"));
    Some(problem.hint("the query is dropped, and `//`, `.` and `..` are resolved"))
}

/// An attribute that no call has counts as empty, so all callers share one counter.
pub(super) fn check_per(domain: &NativeDomain, policy: &Policy) -> impl Iterator<Item = Problem> {
    let has_route = move || {
        let mut conditions = domain.policies.chain(Some(policy.id)).flat_map(|it| &it.definition.conditions);
        conditions.any(|it| matches!(it.attribute.as_str(), "path" | "route"))
    };
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    policy.definition.per.iter().flatten().filter_map(move |name| {
        let problem = if name.contains(is_separator) {
            let names = Vec::from_iter(name.split(is_separator).filter(|it| !it.is_empty()));
            Problem::warning(format!("`{name}` is one attribute, and all calls without it share a counter"))
                .hint(format!("write per = {names:?}"))
        } else if name == "route" && !has_route() {
            Problem::warning("no `path` pattern gives `route` a value, so all routes share a counter")
                .hint("list the routes in `match.path` or, if callers send `route` themselves, match on it")
        } else {
            return None;
        };
        Some(problem.at(&policy.definition.location).key("per"))
    })
}
