//! A copy of a call's text, for when its verdict comes after the request has gone.

use quotaline_core::Amount;
use quotaline_policy::{Attribute, Call, Descriptor, LimitOverride, Protocol};
use smallvec::SmallVec;

/// Far more than is ever shown, so that the copy nearly always matches the policies that the call did.
const MAX_TEXT_BYTES: usize = 1024;

/// An ordinary call fits without a further allocation.
#[derive(Default)]
pub struct KeptCall {
    text: SmallVec<[u8; 256]>,
    /// Of each key and its value.
    lengths: SmallVec<[[u16; 2]; 16]>,
    /// The number of entries of each, and the limit that it brought.
    descriptors: SmallVec<[(usize, Option<LimitOverride>); 4]>,
    /// `None` for a call with attributes.
    protocol: Option<Protocol>,
}

impl KeptCall {
    pub fn of(call: &Call) -> Box<Self> {
        let mut kept = Box::<Self>::default();
        match *call {
            Call::Attributes { attributes, .. } => kept.add(attributes),
            Call::Descriptors { descriptors, protocol, .. } => {
                kept.protocol = Some(protocol);
                for Descriptor { entries, limit, .. } in descriptors {
                    kept.descriptors.push((entries.len(), *limit));
                    kept.add(entries);
                }
            }
        }
        kept
    }

    fn add(&mut self, attributes: &[Attribute]) {
        for &Attribute { key, value } in attributes {
            let texts = [key, value].map(|text| &text[..text.len().min(MAX_TEXT_BYTES)]);
            texts.iter().for_each(|text| self.text.extend_from_slice(text));
            self.lengths.push(texts.map(|text| text.len() as u16));
        }
    }

    /// The call again, at a cost of 1.
    pub fn replay(&self, then: impl FnOnce(&Call)) {
        let mut rest = &self.text[..];
        let mut attributes = self.lengths.iter().map(|lengths| {
            let [key, value] =
                lengths.map(|length| rest.split_off(..usize::from(length)).unwrap_or_default());
            Attribute { key, value }
        });
        let Some(protocol) = self.protocol else {
            return then(&Call::new(&attributes.collect::<SmallVec<[_; 8]>>()));
        };
        let descriptors = self.descriptors.iter().map(|&(entries, limit)| Descriptor {
            entries: attributes.by_ref().take(entries).collect(),
            limit,
            ..Descriptor::default()
        });
        let descriptors: SmallVec<[_; 4]> = descriptors.collect();
        then(&Call::Descriptors { descriptors: &descriptors, cost: Amount::ONE, protocol });
    }
}
