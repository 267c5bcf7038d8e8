//! Text with `*`, `**` and `{name}`, matched on bytes in time that is linear in the value's length.

use smallvec::SmallVec;

use super::Context;
use crate::Problem;
use crate::native::names::AttributeId;

pub(in crate::native) type Captures<'v> = SmallVec<[(AttributeId, &'v [u8]); 4]>;

#[derive(Debug, PartialEq, Eq)]
enum Token {
    /// Never empty.
    Literal(Box<[u8]>),
    Star,
    DoubleStar,
    /// A whole segment that is not empty.
    Capture(AttributeId),
}

#[derive(Debug)]
pub(super) struct Wildcard(Box<[Token]>);

/// How far a match has come.
#[derive(Clone, Copy, Default)]
struct Position {
    token: usize,
    byte: usize,
    captures: usize,
}

impl Wildcard {
    pub fn prefix(text: Box<[u8]>) -> Self {
        let literal = (!text.is_empty()).then_some(Token::Literal(text));
        Self(literal.into_iter().chain([Token::DoubleStar]).collect())
    }

    pub fn new(text: &str, context: &mut Context) -> Result<Self, Box<Problem>> {
        let special: &[char] = if context.path.is_some() { &['*', '{', '}'] } else { &['*'] };
        let mut tokens = Vec::new();
        let mut start = 0;
        while start < text.len() {
            let rest = &text[start..];
            let stars = rest.len() - rest.trim_start_matches('*').len();
            let (token, length) = match rest.find(special).unwrap_or(rest.len()) {
                0 if stars == 1 => (Token::Star, stars),
                0 if stars > 1 => (Token::DoubleStar, stars),
                0 => {
                    let name = capture_name(&text[..start], rest)?;
                    (Token::Capture(context.names.intern(name)), name.len() + 2)
                }
                length => (Token::Literal(context.literal(&rest[..length])), length),
            };
            tokens.push(token);
            start += length;
        }
        Ok(Self(tokens.into()))
    }

    pub fn literals(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter_map(|token| if let Token::Literal(text) = token { Some(&**text) } else { None })
    }

    pub fn captured(&self) -> impl Iterator<Item = AttributeId> {
        self.0.iter().filter_map(|token| if let Token::Capture(id) = token { Some(*id) } else { None })
    }

    /// What every match starts with.
    pub fn leading(&self) -> &[u8] {
        if let Some(Token::Literal(text)) = self.0.first() { text } else { &[] }
    }

    pub fn is_prefix(&self) -> bool {
        matches!(*self.0, [Token::DoubleStar] | [Token::Literal(_), Token::DoubleStar])
    }

    /// A value that matches.
    pub fn sample(&self) -> Vec<u8> {
        let parts = self.0.iter().map(|token| if let Token::Literal(text) = token { &**text } else { b"~" });
        parts.flatten().copied().collect()
    }

    /// On a mismatch only the last `*` grows or, if that is at its segment's end, the last `**`.
    pub fn matches<'v>(&self, value: &'v [u8], captures: &mut Captures<'v>) -> bool {
        let segment_end = |from: usize| from + value[from..].iter().take_while(|byte| **byte != b'/').count();
        let mut at = Position::default();
        let (mut after_star, mut after_double_star) = (None::<Position>, None::<Position>);
        loop {
            captures.truncate(at.captures);
            let next = Position { token: at.token + 1, ..at };
            let step = match self.0.get(at.token) {
                None if at.byte == value.len() => return true,
                None => None,
                Some(Token::Literal(text)) => value[at.byte..]
                    .starts_with(text)
                    .then_some(Position { byte: at.byte + text.len(), ..next }),
                Some(Token::Capture(id)) => {
                    let end = segment_end(at.byte);
                    captures.push((*id, &value[at.byte..end]));
                    (end > at.byte).then_some(Position { byte: end, captures: captures.len(), ..next })
                }
                Some(Token::Star) => Some(*after_star.insert(next)),
                Some(Token::DoubleStar) if next.token == self.0.len() => return true,
                Some(Token::DoubleStar) => {
                    after_star = None;
                    Some(*after_double_star.insert(next))
                }
            };
            at = match (step, &mut after_star, &mut after_double_star) {
                (Some(step), ..) => step,
                (_, Some(star), _) if value.get(star.byte).is_some_and(|byte| *byte != b'/') => {
                    star.byte += 1;
                    *star
                }
                (_, star, Some(double)) => {
                    // A `*` has tried all that a later start in the same segment could.
                    double.byte =
                        1 + if star.take().is_some() { segment_end(double.byte) } else { double.byte };
                    *double
                }
                _ => return false,
            };
            if at.byte > value.len() {
                return false;
            }
        }
    }
}

/// The name in the `{name}` that `rest` starts with.
fn capture_name<'a>(before: &str, rest: &'a str) -> Result<&'a str, Box<Problem>> {
    let segment = rest.split('/').next().unwrap_or_default();
    let name = segment.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or_default();
    let sound = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    let (message, hint) = if !sound || !before.ends_with('/') {
        (
            "a capture must be a whole segment, such as `/{id}`".into(),
            "for plain braces, use { exact = \"...\" }",
        )
    } else if matches!(name, "path" | "route") || before.contains(segment) {
        (format!("the name `{name}` is taken"), "give the capture another name")
    } else {
        return Ok(name);
    };
    Err(Problem::error(message).hint(hint).into())
}
