//! From protobuf that we encoded ourselves to JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message as _;
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_types::{Duration, Timestamp};
use smallvec::SmallVec;

use super::schema::{Field, Kind, Message, Schema, Shape};

pub fn to_json(message: &Message, protobuf: &[u8]) -> Vec<u8> {
    let mut out = Json(Vec::with_capacity(256 + 2 * protobuf.len()));
    out.message(message, protobuf);
    out.0
}

/// A value as the wire has it. The default is that of every type.
#[derive(Clone, Copy, Default)]
struct Raw<'p> {
    number: u64,
    bytes: &'p [u8],
}

/// Takes one value from the front of `rest`.
fn take<'p>(rest: &mut &'p [u8], wire_type: WireType) -> Option<Raw<'p>> {
    let mut raw = Raw::default();
    match wire_type {
        WireType::Varint => raw.number = decode_varint(rest).ok()?,
        WireType::SixtyFourBit => raw.number = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?),
        _ => {
            let length = decode_varint(rest).ok()? as usize;
            raw.bytes = rest.split_off(..length)?;
        }
    }
    Some(raw)
}

/// The fields of a message, each with its tag.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = (u32, Raw<'_>)> {
    std::iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let (tag, wire_type) = decode_key(&mut rest).ok()?;
        Some((tag, take(&mut rest, wire_type)?))
    })
}

/// The values of the fields 1 and 2, which are all that a map's entry or a duration has.
fn pair(protobuf: &[u8]) -> [Raw<'_>; 2] {
    let mut pair = [Raw::default(); 2];
    fields(protobuf).for_each(|(tag, raw)| pair[usize::from(tag == 2)] = raw);
    pair
}

struct Json(Vec<u8>);

impl Json {
    fn put(&mut self, text: &str) {
        self.0.extend_from_slice(text.as_bytes());
    }

    fn scalar(&mut self, value: &(impl serde::Serialize + ?Sized)) {
        // Neither a string nor a number can fail to go into memory.
        _ = serde_json::to_writer(&mut self.0, value);
    }

    fn text(&mut self, bytes: &[u8]) {
        match str::from_utf8(bytes) {
            Ok(text) => self.scalar(text),
            Err(_) => self.scalar(&String::from_utf8_lossy(bytes)),
        }
    }

    /// Every item is followed by a comma, and the last one's gives way to the bracket.
    fn close(&mut self, bracket: &str) {
        self.0.pop_if(|last| *last == b',');
        self.put(bracket);
    }

    fn message(&mut self, message: &Message, protobuf: &[u8]) {
        let given: SmallVec<[_; 16]> = fields(protobuf).collect();
        self.put("{");
        for Field { name, tag, shape, kind, .. } in &message.fields {
            let mut values = given.iter().filter(|(it, _)| it == tag).map(|(_, raw)| *raw).peekable();
            if *shape == Shape::Optional && values.peek().is_none() {
                continue;
            }
            self.put("\"");
            self.put(name);
            self.put("\":");
            match shape {
                Shape::Plain | Shape::Optional => self.value(kind, values.next().unwrap_or_default()),
                Shape::List => self.list(kind, values),
                Shape::Map => self.map(kind, values),
            }
            self.put(",");
        }
        self.close("}");
    }

    fn list<'p>(&mut self, kind: &Kind, values: impl Iterator<Item = Raw<'p>>) {
        let packed_as = match kind {
            Kind::Bool | Kind::Integer { .. } | Kind::Enum(_) => Some(WireType::Varint),
            Kind::Double => Some(WireType::SixtyFourBit),
            _ => None,
        };
        self.put("[");
        let mut item = |raw| {
            self.value(kind, raw);
            self.put(",");
        };
        for mut raw in values {
            match packed_as {
                Some(wire_type) => std::iter::from_fn(|| take(&mut raw.bytes, wire_type)).for_each(&mut item),
                None => item(raw),
            }
        }
        self.close("]");
    }

    fn map<'p>(&mut self, kind: &Kind, entries: impl Iterator<Item = Raw<'p>>) {
        self.put("{");
        for [key, value] in entries.map(|entry| pair(entry.bytes)) {
            self.text(key.bytes);
            self.put(":");
            self.value(kind, value);
            self.put(",");
        }
        self.close("}");
    }

    fn value(&mut self, kind: &Kind, Raw { number, bytes }: Raw) {
        match kind {
            Kind::Text => self.text(bytes),
            Kind::Bytes => self.scalar(&STANDARD.encode(bytes)),
            Kind::Bool => self.scalar(&(number != 0)),
            Kind::Integer { least: 0, .. } => self.scalar(&number),
            Kind::Integer { .. } => self.scalar(&(number as i64)),
            Kind::Double => match f64::from_bits(number) {
                whole if whole as i64 as f64 == whole => self.scalar(&(whole as i64)),
                other => self.scalar(&other),
            },
            Kind::Enum(values) => match values.iter().find(|(_, value)| *value == number as i32) {
                Some((name, _)) => self.scalar(name),
                None => self.scalar(&(number as i32)),
            },
            Kind::Duration => {
                let [seconds, nanos] = pair(bytes);
                self.duration(Duration { seconds: seconds.number as i64, nanos: nanos.number as i32 });
            }
            Kind::Timestamp => self.scalar(&Timestamp::decode(bytes).unwrap_or_default().to_string()),
            Kind::Message(position) => self.message(Schema::at(*position), bytes),
        }
    }

    /// With no more decimal places than it needs, and without the cost of `Display`.
    fn duration(&mut self, Duration { seconds, nanos }: Duration) {
        self.put(if seconds < 0 || nanos < 0 { "\"-" } else { "\"" });
        self.scalar(&seconds.unsigned_abs());
        if nanos != 0 {
            self.put(".");
            // The leading 1 keeps the zeros after it.
            let mut digits = itoa::Buffer::new();
            self.put(digits.format(1_000_000_000 + nanos.unsigned_abs())[1..].trim_end_matches('0'));
        }
        self.put("s\"");
    }
}
