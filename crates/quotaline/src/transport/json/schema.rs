//! The messages of `quotaline.v1`, in the form that translating them needs.

use std::sync::LazyLock;

use foldhash::HashMap;
use prost::{Message as _, Name};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet,
};

pub const PACKAGE: &str = "quotaline.v1";

static SCHEMA: LazyLock<Schema> = LazyLock::new(Schema::build);

pub struct Schema {
    pub files: Vec<FileDescriptorProto>,
    pub messages: Vec<Message>,
    positions: HashMap<String, usize>,
}

pub struct Message {
    /// Within the package, such as `Descriptor.Entry`.
    pub name: String,
    pub comment: String,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub name: String,
    pub camel_name: String,
    pub comment: String,
    pub tag: u32,
    pub shape: Shape,
    /// For a map, that of its values.
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// Always shown, since being absent is the same as holding the default.
    Plain,
    Optional,
    List,
    /// Its keys are text.
    Map,
}

pub enum Kind {
    Text,
    Bytes,
    Bool,
    Double,
    Integer {
        least: i64,
        most: u64,
    },
    Enum(Vec<(String, i32)>),
    Duration,
    Timestamp,
    /// By its position in [`Schema::messages`].
    Message(usize),
}

impl Schema {
    pub fn get() -> &'static Self {
        &SCHEMA
    }

    /// `M` must be a top-level message of the package.
    pub fn of<M: Name>() -> &'static Message {
        Self::named(M::NAME)
    }

    pub fn named(name: &str) -> &'static Message {
        &SCHEMA.messages[SCHEMA.positions[name]]
    }

    pub fn at(position: usize) -> &'static Message {
        &SCHEMA.messages[position]
    }

    fn build() -> Self {
        let set = FileDescriptorSet::decode(quotaline_proto::DESCRIPTORS).expect("built with the program");
        let files: Vec<_> = set.file.into_iter().filter(|file| file.package() == PACKAGE).collect();
        let mut types = Types::default();
        for file in &files {
            types.add(file, "", &[FILE_MESSAGES], &file.message_type, &file.enum_type);
        }
        let messages: Vec<_> = types.messages.iter().map(|found| types.message(found)).collect();
        let positions = messages.iter().enumerate().map(|(at, it)| (it.name.clone(), at)).collect();
        Self { files, messages, positions }
    }
}

// The numbers of fields in descriptor.proto, by which comments are filed.
const FILE_MESSAGES: i32 = 4;
const MESSAGE_FIELDS: i32 = 2;
const NESTED_MESSAGES: i32 = 3;

/// The comment above what `path` leads to, on one line.
pub fn comment(file: &FileDescriptorProto, path: &[i32]) -> String {
    let location = file.source_code_info.iter().flat_map(|info| &info.location).find(|it| it.path == path);
    location.map_or("", |it| it.leading_comments()).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A type's name as [`Message::name`] has it.
pub fn short_name(full_name: &str) -> &str {
    full_name.trim_start_matches('.').strip_prefix(PACKAGE).map_or(full_name, |rest| &rest[1..])
}

struct Found<'f> {
    name: String,
    file: &'f FileDescriptorProto,
    path: Vec<i32>,
    descriptor: &'f DescriptorProto,
}

#[derive(Default)]
struct Types<'f> {
    messages: Vec<Found<'f>>,
    enums: HashMap<String, &'f EnumDescriptorProto>,
}

impl<'f> Types<'f> {
    fn add(
        &mut self,
        file: &'f FileDescriptorProto,
        scope: &str,
        path: &[i32],
        messages: &'f [DescriptorProto],
        enums: &'f [EnumDescriptorProto],
    ) {
        self.enums.extend(enums.iter().map(|it| (format!("{scope}{}", it.name()), it)));
        for (index, descriptor) in (0..).zip(messages) {
            let (name, path) = (format!("{scope}{}", descriptor.name()), [path, &[index]].concat());
            let inner = [&path[..], &[NESTED_MESSAGES]].concat();
            self.add(file, &format!("{name}."), &inner, &descriptor.nested_type, &descriptor.enum_type);
            self.messages.push(Found { name, file, path, descriptor });
        }
    }

    fn message(&self, Found { name, file, path, descriptor }: &Found) -> Message {
        let fields = (0..).zip(&descriptor.field).map(|(index, field)| {
            let (shape, kind) = self.shape_and_kind(field);
            Field {
                name: field.name().into(),
                camel_name: field.json_name().into(),
                comment: comment(file, &[&path[..], &[MESSAGE_FIELDS, index]].concat()),
                tag: field.number() as u32,
                shape,
                kind,
            }
        });
        Message { name: name.clone(), comment: comment(file, path), fields: fields.collect() }
    }

    fn shape_and_kind(&self, field: &FieldDescriptorProto) -> (Shape, Kind) {
        let kind = self.kind(field);
        if let Kind::Message(position) = kind
            && let entry = self.messages[position].descriptor
            && entry.options.as_ref().is_some_and(|options| options.map_entry())
        {
            return (Shape::Map, self.kind(&entry.field[1]));
        }
        let shape = match field.label() {
            Label::Repeated => Shape::List,
            _ if field.oneof_index.is_some() || field.r#type() == Type::Message => Shape::Optional,
            _ => Shape::Plain,
        };
        (shape, kind)
    }

    fn kind(&self, field: &FieldDescriptorProto) -> Kind {
        let name = short_name(field.type_name());
        match (field.r#type(), self.messages.iter().position(|it| it.name == name)) {
            (Type::String, _) => Kind::Text,
            (Type::Bytes, _) => Kind::Bytes,
            (Type::Bool, _) => Kind::Bool,
            (Type::Double, _) => Kind::Double,
            (Type::Uint64, _) => Kind::Integer { least: 0, most: u64::MAX },
            (Type::Uint32, _) => Kind::Integer { least: 0, most: u32::MAX.into() },
            (Type::Int64, _) => Kind::Integer { least: i64::MIN, most: i64::MAX as u64 },
            (Type::Int32, _) => Kind::Integer { least: i32::MIN.into(), most: i32::MAX as u64 },
            (Type::Enum, _) => {
                Kind::Enum(self.enums[name].value.iter().map(|it| (it.name().into(), it.number())).collect())
            }
            (Type::Message, Some(position)) => Kind::Message(position),
            _ if name == ".google.protobuf.Duration" => Kind::Duration,
            _ if name == ".google.protobuf.Timestamp" => Kind::Timestamp,
            _ => panic!("the type of the field `{}` has no JSON form", field.name()),
        }
    }
}
