//! What the rules ask of one call.

use bytes::Bytes;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use quotaline_core::{Charge, MAX_CHARGES};
use smallvec::SmallVec;

use crate::envoy::Rule;
use crate::{Action, CallError, MAX_DESCRIPTORS};

/// What a door says about one limit, built when the rules load.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// The policy's name, in UTF-8.
    pub policy: Bytes,
    /// The limit's name in the IETF RateLimit headers, without its quotes. It is unique in the domain,
    /// and is printable ASCII that needs no escaping.
    pub header_name: Bytes,
    /// The policy's number in [`Domain::policies`](crate::Domain::policies).
    pub policy_index: usize,
    /// Whether the call's plain `cost` is what it charges, and not a named one.
    pub by_cost: bool,
    /// The named cost that it charges, in UTF-8. Empty if there is none.
    pub cost_key: Bytes,
    /// Whether Settle may clear its counter.
    pub resettable: bool,
    pub shadow: bool,
}

impl Label {
    /// A policy's name, as the start of a `header_name`.
    pub(crate) fn escape(policy: &str) -> String {
        /// What a quoted header name cannot hold, and the marks that keep names apart.
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%').add(b':');
        utf8_percent_encode(policy, ESCAPED).to_string()
    }
}

/// Some of a call's descriptors, by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DescriptorSet([u64; MAX_DESCRIPTORS / 64]);

impl DescriptorSet {
    /// `index` must be below [`MAX_DESCRIPTORS`].
    pub fn only(index: usize) -> Self {
        let mut set = Self::default();
        set.0[index / 64] = 1 << (index % 64);
        set
    }

    pub fn contains(&self, index: usize) -> bool {
        self.0.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn extend(&mut self, other: Self) {
        for (word, other) in self.0.iter_mut().zip(other.0) {
            *word |= other;
        }
    }
}

/// Where a charge came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin<'d> {
    pub label: &'d Label,
    /// The descriptors whose status it bears on: at least one, if the call has any.
    pub descriptors: DescriptorSet,
}

/// An `exempt` or `deny` policy that matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PolicyAction<'d> {
    pub action: Action,
    pub label: &'d Label,
}

/// It borrows from the domain, and not from the call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan<'d> {
    pub charges: SmallVec<[Charge; 4]>,
    /// One for each charge, in order.
    pub origins: SmallVec<[Origin<'d>; 4]>,
    /// The `per` attributes that the call lacks, in UTF-8.
    pub missing_attributes: SmallVec<[&'d Bytes; 2]>,
    /// Whether any policy or rule applies, even one without limits.
    pub matched: bool,
    /// It settles the call, and there are no charges.
    pub action: Option<PolicyAction<'d>>,
    /// What shadow policies would have done. These are only to be reported.
    pub shadow_actions: SmallVec<[PolicyAction<'d>; 1]>,
    /// In an Envoy-format domain, the rule that applies to each descriptor. Otherwise empty.
    pub rules: SmallVec<[Option<&'d Rule>; 4]>,
}

impl<'d> Plan<'d> {
    pub(crate) fn push(&mut self, charge: Charge, origin: Origin<'d>) -> Result<(), CallError> {
        if self.charges.len() == MAX_CHARGES {
            return Err(CallError::TooManyCharges);
        }
        self.charges.push(charge);
        self.origins.push(origin);
        Ok(())
    }

    /// Whether a `deny` policy refuses the call.
    pub fn is_denied(&self) -> bool {
        self.action.is_some_and(|it| it.action == Action::Deny)
    }
}
