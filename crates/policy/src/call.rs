//! A call as the doors hand it over, and the limits on its size. All text is borrowed, and is bytes.

use quotaline_core::{Amount, MAX_CHARGES, Span};
use smallvec::SmallVec;

pub const MAX_ATTRIBUTES: usize = 256;
pub const MAX_COSTS: usize = 64;
pub const MAX_DESCRIPTORS: usize = 256;
/// In all descriptors of a call together.
pub const MAX_ENTRIES: usize = 1024;
pub const MAX_KEY_BYTES: usize = 1024;
/// It does not hold over Envoy's protocol, where an end user picks the values and an error admits.
pub const MAX_VALUE_BYTES: usize = 512 * 1024;

/// An attribute of a call, or an entry of a descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attribute<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Attribute<'a> {
    pub fn new(key: &'a (impl AsRef<[u8]> + ?Sized), value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: key.as_ref(), value: value.as_ref() }
    }
}

/// Starts the key and the value of a stand-in. No name or claim starts with it, as it is not UTF-8, so no
/// token can name an anonymous caller's counter.
pub const STAND_IN: u8 = 0xff;

/// The key for what a call that lacks `attribute` is counted by, in place of the empty value. Conditions
/// do not see a stand-in, so it brings no policy with it.
pub fn stand_in_key(attribute: &str) -> Vec<u8> {
    [&[STAND_IN], attribute.as_bytes()].concat()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamedCost<'a> {
    pub name: &'a [u8],
    pub amount: Amount,
}

/// A limit that a descriptor brings along. Only Envoy-format domains use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LimitOverride {
    pub requests: Amount,
    /// The unit times its multiplier, with a month of 30 days and a year of 365.
    pub period: Span,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Descriptor<'a> {
    pub entries: SmallVec<[Attribute<'a>; 4]>,
    /// Takes the place of the call's cost.
    pub hits: Option<Amount>,
    pub limit: Option<LimitOverride>,
    /// The hits are given back.
    pub refund: bool,
}

/// Which service a call came through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Quotaline,
    /// Reports costs after the fact without marking them, and admits a call that gets an error.
    Envoy,
}

/// In both forms `cost` is final: the door has already put 1 for a cost that was left out.
///
/// The text has a lifetime of its own, since a `SmallVec` cannot shorten that of its items.
#[derive(Clone, Copy, Debug)]
pub enum Call<'a, 't> {
    Attributes { attributes: &'a [Attribute<'t>], cost: Amount, costs: &'a [NamedCost<'t>] },
    Descriptors { descriptors: &'a [Descriptor<'t>], cost: Amount, protocol: Protocol },
}

impl<'a, 't> Call<'a, 't> {
    /// A call that costs 1.
    pub fn new(attributes: &'a [Attribute<'t>]) -> Self {
        Self::Attributes { attributes, cost: Amount::ONE, costs: &[] }
    }

    /// What the call is counted by where it lacks `attribute`.
    pub(crate) fn stand_in(&self, attribute: &[u8]) -> &'t [u8] {
        let Self::Attributes { attributes, .. } = self else { return &[] };
        let found = attributes.iter().find(|it| it.key.strip_prefix(&[STAND_IN]) == Some(attribute));
        found.map_or(&[], |it| it.value)
    }

    pub(crate) fn check_size(&self) -> Result<(), CallError> {
        match *self {
            Self::Attributes { attributes, costs, .. } => {
                check_count("attributes", attributes.len(), MAX_ATTRIBUTES)?;
                check_count("costs", costs.len(), MAX_COSTS)?;
                costs.iter().try_for_each(|cost| check_key("costs", cost.name))?;
                check_text("attributes", attributes, MAX_VALUE_BYTES)
            }
            Self::Descriptors { descriptors, protocol, .. } => {
                const FIELD: &str = "descriptors.entries";
                check_count("descriptors", descriptors.len(), MAX_DESCRIPTORS)?;
                check_count(FIELD, descriptors.iter().map(|it| it.entries.len()).sum(), MAX_ENTRIES)?;
                let longest = if protocol == Protocol::Envoy { usize::MAX } else { MAX_VALUE_BYTES };
                descriptors.iter().try_for_each(|it| check_text(FIELD, &it.entries, longest))
            }
        }
    }
}

fn check_count(field: &'static str, count: usize, most: usize) -> Result<(), CallError> {
    if count > most { Err(CallError::TooMany { field, count, most }) } else { Ok(()) }
}

fn check_key(field: &'static str, key: &[u8]) -> Result<(), CallError> {
    if key.len() > MAX_KEY_BYTES { Err(CallError::KeyTooLong { field, bytes: key.len() }) } else { Ok(()) }
}

fn check_text(field: &'static str, attributes: &[Attribute], longest: usize) -> Result<(), CallError> {
    for Attribute { key, value } in attributes {
        check_key(field, key)?;
        if value.len() > longest {
            let key = String::from_utf8_lossy(key).into_owned();
            return Err(CallError::ValueTooLong { field, key, bytes: value.len() });
        }
    }
    Ok(())
}

/// Why a call cannot be planned. Each message starts with the field at fault.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("{field}: there are {count}, and at most {most} are allowed")]
    TooMany { field: &'static str, count: usize, most: usize },
    #[error("{field}: a key has {bytes} bytes, and at most {MAX_KEY_BYTES} are allowed")]
    KeyTooLong { field: &'static str, bytes: usize },
    #[error("{field}: the value of {key:?} has {bytes} bytes, and at most {MAX_VALUE_BYTES} are allowed")]
    ValueTooLong { field: &'static str, key: String, bytes: usize },
    #[error("costs: no policy of this domain has the cost_key {name:?}; the known ones are {known:?}")]
    UnknownCost { name: String, known: Vec<String> },
    #[error("descriptors: this domain has Envoy's rules, whose entries are ordered; send no attributes")]
    NeedsDescriptors,
    /// The values of a call decide what it matches, so a door whose errors admit must deny instead.
    #[error("attributes: the call falls under more than {MAX_CHARGES} limits")]
    TooManyCharges,
}
