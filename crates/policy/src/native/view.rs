//! A call's attributes as one policy sees them.

use smallvec::SmallVec;

use super::names::{AttributeId, Names};
use crate::{Attribute, Call, DescriptorSet};

/// What a pattern is tried on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subject<'a> {
    pub bytes: &'a [u8],
    /// For a path whose trailing slash is ignored, its other spelling.
    pub with_slash: Option<&'a [u8]>,
}

impl<'a> Subject<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, with_slash: None }
    }

    pub fn longest(self) -> &'a [u8] {
        self.with_slash.unwrap_or(self.bytes)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Value<'a> {
    pub attribute: AttributeId,
    pub subject: Subject<'a>,
    /// The descriptors that carry it.
    pub from: DescriptorSet,
}

/// The distinct values that a call gives to attributes that the domain uses.
#[derive(Default)]
pub(super) struct Given<'a> {
    pub values: SmallVec<[Value<'a>; 8]>,
    /// Whether an attribute has more than one.
    pub has_repeats: bool,
}

impl<'a> Given<'a> {
    pub fn read(&mut self, call: &Call<'_, 'a>, names: &Names) {
        match *call {
            Call::Attributes { attributes, .. } => self.add(attributes, DescriptorSet::default(), names),
            Call::Descriptors { descriptors, .. } => {
                for (index, descriptor) in descriptors.iter().enumerate() {
                    self.add(&descriptor.entries, DescriptorSet::only(index), names);
                }
            }
        }
    }

    fn add(&mut self, attributes: &[Attribute<'a>], from: DescriptorSet, names: &Names) {
        for &Attribute { key, value } in attributes {
            let Some(attribute) = names.id(key) else { continue };
            let mut same_key = self.values.iter_mut().filter(|it| it.attribute == attribute).peekable();
            let repeated = same_key.peek().is_some();
            match same_key.find(|it| it.subject.bytes == value) {
                Some(known) => known.from.extend(from),
                None => {
                    self.has_repeats |= repeated;
                    self.values.push(Value { attribute, subject: Subject::new(value), from });
                }
            }
        }
    }
}

/// How many bindings a view had at some point.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark(usize);

/// A binding hides what the call gave for its attribute. The normalised path, captures, `route` and
/// each value of a repeated key in its turn are bindings.
pub(super) struct View<'a> {
    given: &'a [Value<'a>],
    bound: SmallVec<[Value<'a>; 4]>,
}

impl<'a> View<'a> {
    pub fn new(given: &'a [Value<'a>]) -> Self {
        Self { given, bound: SmallVec::new() }
    }

    pub fn bind(&mut self, value: Value<'a>) {
        self.bound.push(value);
    }

    pub fn mark(&self) -> Mark {
        Mark(self.bound.len())
    }

    pub fn rewind(&mut self, mark: Mark) {
        self.bound.truncate(mark.0);
    }

    pub fn values(&self, attribute: AttributeId) -> impl Iterator<Item = &Value<'a>> {
        self.values_at(self.mark(), attribute)
    }

    pub fn values_at(&self, mark: Mark, attribute: AttributeId) -> impl Iterator<Item = &Value<'a>> {
        let binding = self.bound[..mark.0].iter().rfind(|value| value.attribute == attribute);
        let visible = binding.map_or(self.given, std::slice::from_ref);
        visible.iter().filter(move |value| value.attribute == attribute)
    }

    /// Every value but the raw path, hidden ones too.
    pub fn all(&self) -> impl Iterator<Item = &Value<'a>> {
        self.given.iter().filter(|value| value.attribute != AttributeId::PATH).chain(&self.bound)
    }
}
