//! One spelling for each path.
//!
//! Servers agree on `//`, `..` and most percent-encoding, but not on `%2F`, `\` and `;`. To one,
//! `/a/x%2F..%2F..%2Fhealth` is `/health`; to another it is an item of `/a`. Either choice would let a
//! caller dodge a rule behind the other kind of server, so such a path has two readings.

use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::view::Subject;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct PathStyle {
    pub ignore_case: bool,
    pub ignore_trailing_slash: bool,
}

type Buffer = SmallVec<[u8; 256]>;

impl PathStyle {
    /// Calls `each` with the one or two readings of `raw`.
    pub(super) fn readings<E>(
        self,
        raw: &[u8],
        mut each: impl FnMut(Subject) -> Result<(), E>,
    ) -> Result<(), E> {
        let raw = without_query(raw);
        let mut strict = strict_reading(raw);
        if raw.iter().any(|byte| matches!(byte, b'%' | b'\\' | b';')) {
            let mut lenient = lenient_reading(raw);
            if lenient != strict {
                each(self.finish(&mut lenient))?;
            }
        }
        each(self.finish(&mut strict))
    }

    /// Calls `then` with the reading that every path has.
    pub fn with_strict_reading<T>(self, raw: &[u8], then: impl FnOnce(&[u8]) -> T) -> T {
        then(self.finish(&mut strict_reading(without_query(raw))).bytes)
    }

    fn finish(self, path: &mut Buffer) -> Subject<'_> {
        if self.ignore_case {
            path.make_ascii_lowercase();
        }
        if !self.ignore_trailing_slash || path.len() <= 1 {
            return Subject::new(path);
        }
        if !path.ends_with(b"/") {
            path.push(b'/');
        }
        Subject { bytes: &path[..path.len() - 1], with_slash: Some(path) }
    }

    /// Text of a pattern, spelled as it would be in a normalised path.
    pub fn literal(self, text: &str) -> Vec<u8> {
        let mut bytes: Vec<u8> = percent_decode(text.as_bytes()).collect();
        if self.ignore_case {
            bytes.make_ascii_lowercase();
        }
        bytes
    }
}

fn without_query(raw: &[u8]) -> &[u8] {
    before(raw, |byte| matches!(byte, b'?' | b'#'))
}

fn before(bytes: &[u8], stop: impl Fn(u8) -> bool) -> &[u8] {
    &bytes[..bytes.iter().position(|byte| stop(*byte)).unwrap_or(bytes.len())]
}

/// Only a plain `/` ends a segment.
fn strict_reading(raw: &[u8]) -> Buffer {
    resolve(raw.split(|byte| *byte == b'/'), |segment, path| {
        if !segment.contains(&b'%') {
            return path.extend_from_slice(segment);
        }
        for byte in percent_decode(segment) {
            if byte == b'/' { path.extend_from_slice(b"%2F") } else { path.push(byte) }
        }
    })
}

/// `%2F` and `\` end a segment too, and `;` starts parameters that are no part of it.
fn lenient_reading(raw: &[u8]) -> Buffer {
    let decoded: Buffer = percent_decode(raw).collect();
    resolve(decoded.split(|byte| matches!(byte, b'/' | b'\\')), |segment, path| {
        path.extend_from_slice(before(segment, |byte| byte == b';'));
    })
}

/// Joins segments as `write` spells them, resolving those that are empty, `.` or `..`.
fn resolve<'a>(segments: impl Iterator<Item = &'a [u8]>, write: impl Fn(&[u8], &mut Buffer)) -> Buffer {
    let mut segments = segments.peekable();
    let absolute = segments.next_if(|first| first.is_empty()).is_some();
    let mut path = Buffer::new();
    let mut ends_in_slash = false;
    for segment in segments {
        let start = path.len();
        path.push(b'/');
        write(segment, &mut path);
        let cut_at = match &path[start + 1..] {
            b"" | b"." => Some(start),
            b".." => Some(path[..start].iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
            _ => None,
        };
        ends_in_slash = cut_at.is_some();
        path.truncate(cut_at.unwrap_or(usize::MAX));
    }
    if ends_in_slash {
        path.push(b'/');
    }
    if !absolute && !path.is_empty() {
        path.remove(0);
    }
    path
}
