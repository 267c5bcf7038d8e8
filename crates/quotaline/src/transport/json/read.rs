//! From JSON to protobuf, in one pass and one buffer.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::encoding::{self, WireType, encode_key, encode_varint};
use prost_types::{Duration, Timestamp};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Unexpected, Visitor};
use smallvec::SmallVec;
use tonic::Status;

use super::schema::{Kind, Message, Schema, Shape};

/// An error can quote the caller's text.
const MAX_QUOTED_CHARS: usize = 400;

pub fn to_protobuf(message: &'static Message, json: &[u8]) -> Result<Vec<u8>, Status> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    // The length of a nested message takes more room than its braces.
    let mut out = Output { protobuf: Vec::with_capacity(json.len() + 32), fault: Vec::new() };
    let mut input = serde_json::Deserializer::from_slice(json);
    match input.deserialize_map(Fields { message, out: &mut out }).and_then(|()| input.end()) {
        Ok(()) => Ok(out.protobuf),
        Err(error) => {
            let path: String = out.fault.into_iter().rev().collect();
            let field = path.strip_prefix('.').unwrap_or("the body");
            Err(Status::invalid_argument(format!("{field}: {:.MAX_QUOTED_CHARS$}", error.to_string())))
        }
    }
}

struct Output {
    protobuf: Vec<u8>,
    /// The steps that lead to an error, the innermost first.
    fault: Vec<String>,
}

impl Output {
    /// Writes a field whose length is known only afterwards, as a varint padded to four bytes.
    fn nested<T>(&mut self, tag: u32, write: impl FnOnce(&mut Self) -> T) -> T {
        encode_key(tag, WireType::LengthDelimited, &mut self.protobuf);
        let start = self.protobuf.len();
        self.protobuf.extend([0; 4]);
        let outcome = write(self);
        let length = self.protobuf.len() - start - 4;
        let [a, b, c, d] = [0, 7, 14, 21].map(|shift| (length >> shift) as u8 & 0x7f);
        self.protobuf[start..start + 4].copy_from_slice(&[a | 0x80, b | 0x80, c | 0x80, d]);
        outcome
    }

    fn bytes(&mut self, tag: u32, bytes: &[u8]) {
        self.nested(tag, |out| out.protobuf.extend_from_slice(bytes));
    }

    fn varint(&mut self, tag: u32, value: u64) {
        encode_key(tag, WireType::Varint, &mut self.protobuf);
        encode_varint(value, &mut self.protobuf);
    }
}

/// The key of an object, which is copied only if it has escapes.
#[derive(serde::Deserialize)]
struct Key<'j>(#[serde(borrow)] Cow<'j, str>);

struct Fields<'o> {
    message: &'static Message,
    out: &'o mut Output,
}

impl<'j> Visitor<'j> for Fields<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'j>>(self, mut object: A) -> Result<(), A::Error> {
        let Self { message: Message { fields, .. }, out } = self;
        let mut seen = SmallVec::<[u32; 16]>::new();
        while let Some(Key(key)) = object.next_key()? {
            let outcome = match fields.iter().find(|it| it.name == key || it.camel_name == key) {
                None => {
                    let known: Vec<_> = fields.iter().map(|it| &*it.name).collect();
                    Err(de::Error::custom(format!("unknown field (the known ones are {})", known.join(", "))))
                }
                Some(field) if seen.contains(&field.tag) => Err(de::Error::custom("it is given twice")),
                Some(field) => {
                    seen.push(field.tag);
                    let (tag, shape, kind) = (field.tag, field.shape, &field.kind);
                    object.next_value_seed(Value { tag, shape, kind, nullable: true, out })
                }
            };
            outcome.inspect_err(|_| out.fault.push(format!(".{key:.100}")))?;
        }
        Ok(())
    }
}

/// The value of a field, or one item of it.
struct Value<'o> {
    tag: u32,
    shape: Shape,
    kind: &'static Kind,
    /// Whether `null` leaves it unset.
    nullable: bool,
    out: &'o mut Output,
}

impl<'o> Value<'o> {
    fn item(tag: u32, kind: &'static Kind, out: &'o mut Output) -> Self {
        Self { tag, shape: Shape::Plain, kind, nullable: false, out }
    }

    /// `None` for a list or a map.
    fn single_kind(&self) -> Option<&'static Kind> {
        matches!(self.shape, Shape::Plain | Shape::Optional).then_some(self.kind)
    }

    /// `write` gives `None` for a value that the field cannot hold.
    fn put<E: de::Error>(
        self,
        found: Unexpected,
        write: impl FnOnce(&mut Output, u32, &Kind) -> Option<()>,
    ) -> Result<(), E> {
        let written = self.single_kind().and_then(|kind| write(self.out, self.tag, kind));
        written.ok_or_else(|| self.mismatch(found))
    }

    fn mismatch<E: de::Error>(&self, found: Unexpected) -> E {
        E::custom(format_args!("expected {}, not {found}", self as &dyn de::Expected))
    }
}

fn integer(out: &mut Output, tag: u32, kind: &Kind, number: i128) -> Option<()> {
    let fits = match kind {
        Kind::Integer { least, most } => (i128::from(*least)..=i128::from(*most)).contains(&number),
        Kind::Enum(values) => values.iter().any(|(_, value)| i128::from(*value) == number),
        Kind::Double => return float(out, tag, kind, number as f64),
        _ => false,
    };
    fits.then(|| out.varint(tag, number as u64))
}

fn float(out: &mut Output, tag: u32, kind: &Kind, number: f64) -> Option<()> {
    match kind {
        Kind::Double => number.is_finite().then(|| encoding::double::encode(tag, &number, &mut out.protobuf)),
        _ if number.fract() == 0.0 => integer(out, tag, kind, number as i128),
        _ => None,
    }
}

fn text(out: &mut Output, tag: u32, kind: &Kind, text: &str) -> Option<()> {
    match kind {
        Kind::Text => out.bytes(tag, text.as_bytes()),
        Kind::Bytes => out.bytes(tag, &STANDARD.decode(text).ok()?),
        // Protobuf's own JSON printers put 64-bit numbers in quotes.
        Kind::Integer { .. } => integer(out, tag, kind, text.parse().ok()?)?,
        Kind::Double => float(out, tag, kind, text.parse().ok()?)?,
        Kind::Enum(values) => out.varint(tag, values.iter().find(|(name, _)| name == text)?.1 as u64),
        Kind::Duration => encoding::message::encode(tag, &text.parse::<Duration>().ok()?, &mut out.protobuf),
        Kind::Timestamp => {
            encoding::message::encode(tag, &text.parse::<Timestamp>().ok()?, &mut out.protobuf)
        }
        Kind::Bool | Kind::Message(_) => return None,
    }
    Some(())
}

impl<'j> DeserializeSeed<'j> for Value<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'j>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'j> Visitor<'j> for Value<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self.shape, self.kind) {
            (Shape::List, _) => formatter.write_str("a list"),
            (Shape::Map, _) | (_, Kind::Message(_)) => formatter.write_str("an object"),
            (_, Kind::Text) => formatter.write_str("a string"),
            (_, Kind::Bytes) => formatter.write_str("a string of base64"),
            (_, Kind::Bool) => formatter.write_str("true or false"),
            (_, Kind::Double) => formatter.write_str("a number"),
            (_, Kind::Integer { least, most }) => write!(formatter, "a whole number from {least} to {most}"),
            (_, Kind::Duration) => formatter.write_str("seconds in a string, such as \"1.5s\""),
            (_, Kind::Timestamp) => formatter.write_str("a time such as \"2030-01-31T12:00:00Z\""),
            (_, Kind::Enum(values)) => {
                write!(formatter, "one of {:?}", values.iter().map(|(name, _)| name).collect::<Vec<_>>())
            }
        }
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        if self.nullable { Ok(()) } else { Err(self.mismatch(Unexpected::Other("null"))) }
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<(), E> {
        self.put(Unexpected::Bool(value), |out, tag, kind| {
            matches!(kind, Kind::Bool).then(|| out.varint(tag, value.into()))
        })
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        self.put(Unexpected::Unsigned(value), |out, tag, kind| integer(out, tag, kind, value.into()))
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.put(Unexpected::Signed(value), |out, tag, kind| integer(out, tag, kind, value.into()))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.put(Unexpected::Float(value), |out, tag, kind| float(out, tag, kind, value))
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<(), E> {
        self.put(Unexpected::Str(value), |out, tag, kind| text(out, tag, kind, value))
    }

    fn visit_seq<A: SeqAccess<'j>>(self, mut list: A) -> Result<(), A::Error> {
        if self.shape != Shape::List {
            return Err(self.mismatch(Unexpected::Other("a list")));
        }
        let (Self { tag, kind, out, .. }, mut index) = (self, 0);
        loop {
            let item = list.next_element_seed(Value::item(tag, kind, out));
            if item.inspect_err(|_| out.fault.push(format!("[{index}]")))?.is_none() {
                return Ok(());
            }
            index += 1;
        }
    }

    fn visit_map<A: MapAccess<'j>>(self, mut object: A) -> Result<(), A::Error> {
        if let Some(&Kind::Message(position)) = self.single_kind() {
            let message = Schema::at(position);
            return self.out.nested(self.tag, |out| Fields { message, out }.visit_map(object));
        }
        if self.shape != Shape::Map {
            return Err(self.mismatch(Unexpected::Other("an object")));
        }
        while let Some(Key(key)) = object.next_key()? {
            let entry = self.out.nested(self.tag, |out| {
                out.bytes(1, key.as_bytes());
                object.next_value_seed(Value::item(2, self.kind, out))
            });
            entry.inspect_err(|_| self.out.fault.push(format!(".{key:.100}")))?;
        }
        Ok(())
    }
}
