//! Spaces that come with text copied from a web page. They look plain, but no format takes them for space.

use std::sync::Arc;

use crate::{Location, Problem, Problems, Severity, Source};

const MOST_REPORTED: usize = 20;

/// Runs `read`, and then names each line with such a space around a key or a value. That is an error
/// only if `read` found one, as the space may be meant.
pub(crate) fn noting<T>(
    source: &Arc<Source>,
    problems: &mut Problems,
    read: impl FnOnce(&mut Problems) -> T,
) -> T {
    let before = problems.0.len();
    let result = read(problems);
    let failed = problems.0[before..].iter().any(|it| it.severity == Severity::Error);
    let severity = if failed { Severity::Error } else { Severity::Warning };
    let mut next_line = 0;
    let found = source.text.split_inclusive('\n').filter_map(|line| {
        let start = next_line;
        next_line += line.len();
        first_in(line).map(|(offset, space)| (start + offset, space))
    });
    let named = found.take(MOST_REPORTED).map(|(at, space)| {
        let kind = if matches!(space, '\u{a0}' | '\u{202f}') { "a non-breaking" } else { "an unusual" };
        let message =
            format!("there is {kind} space (U+{:04X}) here, which is read as text", u32::from(space));
        let problem =
            Problem { severity, ..Problem::error(message) }.hint("delete it, or type a plain space");
        problem.at(&Location::new(source, at..at + space.len_utf8()))
    });
    problems.0.splice(before..before, named);
    result
}

fn is_odd(letter: char) -> bool {
    !letter.is_ascii() && (letter.is_whitespace() || letter == '\u{200b}')
}

/// Looks at the line's ends and on both sides of each `:` and `=`, up to any comment.
fn first_in(line: &str) -> Option<(usize, char)> {
    let code = line.split('#').next().filter(|code| !code.is_ascii())?;
    let is_space = |letter: char| letter.is_whitespace() || is_odd(letter);
    let mut start = 0;
    code.split_inclusive([':', '=']).find_map(|piece| {
        let key =
            piece.strip_suffix([':', '=']).map(|key| key.trim_ascii_end().trim_end_matches(['"', '\'']));
        let leading = piece.char_indices().take_while(|(_, it)| is_space(*it) || *it == '-');
        let trailing = key.unwrap_or(piece).char_indices().rev().take_while(|(_, it)| is_space(*it));
        let found = leading.chain(trailing).find(|(_, it)| is_odd(*it)).map(|(at, it)| (start + at, it));
        start += piece.len();
        found
    })
}
