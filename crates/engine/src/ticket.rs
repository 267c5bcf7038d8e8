//! A hold's ticket, and its form as text. Callers keep tickets across our releases, so it has a version.

use std::fmt;
use std::str::FromStr;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::tz::TimeZone;
use quotaline_core::{
    Algorithm, Amount, Calendar, CalendarUnit, Charge, CounterKey, Effect, Generation, Limit,
};
use quotaline_core::{MAX_CHARGES, OnStoreFailure, Receipt, Role, Scope, Span, Time};

use crate::SettleError;
use crate::call::Taken;
use crate::codec::{put_bytes, put_real, put_whole, take_bytes, take_number, take_whole};

const FORMAT_VERSION: u64 = 1;
const UNITS: [CalendarUnit; 4] =
    [CalendarUnit::Day, CalendarUnit::Week, CalendarUnit::Month, CalendarUnit::Year];
const SCOPES: [Scope; 2] = [Scope::Shared, Scope::Local];

/// What Settle must know of the policy behind a charge.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claimant {
    /// The named cost that it charges. Empty for the plain cost.
    pub cost_key: Box<[u8]>,
    pub resettable: bool,
}

/// It parses from and prints as URL-safe text. Until it is settled, nothing in it is to be trusted.
#[derive(Clone, Debug)]
pub struct Ticket {
    pub(crate) nonce: [u8; 16],
    pub(crate) ttl: Span,
    /// Where its marker is.
    pub(crate) scope: Scope,
    pub(crate) domain: Box<[u8]>,
    pub(crate) items: Vec<Item>,
}

#[derive(Clone, Debug)]
pub(crate) struct Item {
    pub charge: Charge,
    pub taken: Taken,
    pub claimant: Claimant,
}

impl Item {
    pub fn new(charge: &Charge, taken: Taken, claimant: &Claimant) -> Self {
        // The lease may be gone by then, so this call's share of it goes back to the store.
        let taken = match taken {
            Taken::Lease(receipt) => Taken::Store(Receipt { amount: charge.amount, ..receipt }),
            other => other,
        };
        let charge = plain_charge(charge.key, charge.limit.clone(), charge.amount, charge.scope);
        Self { charge, taken, claimant: claimant.clone() }
    }

    fn write(&self, out: &mut Vec<u8>) {
        let (charge, claimant) = (&self.charge, &self.claimant);
        let place = match self.taken {
            Taken::Nothing | Taken::Fallback(None) => 0,
            Taken::Local(_) => 1,
            Taken::Store(_) | Taken::Lease(_) => 2,
            Taken::Fallback(Some(_)) => 3,
        };
        put_bytes(out, &charge.key.0);
        write_limit(out, &charge.limit);
        put_bytes(out, &claimant.cost_key);
        for number in
            [claimant.resettable.into(), charge.amount.get(), position(&SCOPES, charge.scope), place]
        {
            put_whole(out, number);
        }
        if let Some(receipt) = self.taken.receipt() {
            for number in [
                receipt.generation.0.into(),
                receipt.amount.get(),
                (receipt.dated + receipt.turn).micros(),
                receipt.poured.get(),
            ] {
                put_whole(out, number);
            }
        }
    }

    fn read(input: &mut &[u8]) -> Option<Self> {
        let key = CounterKey(take_bytes(input)?.try_into().ok()?);
        let limit = read_limit(input)?;
        let claimant = Claimant { cost_key: take_bytes(input)?.into(), resettable: take_whole(input)? == 1 };
        let charge = plain_charge(key, limit, Amount::new(take_whole(input)?), take_one_of(&SCOPES, input)?);
        let place = take_whole(input)?;
        let mut receipt = || {
            let generation = Generation(take_whole(input)? as u32);
            let (amount, dated) = (Amount::new(take_whole(input)?), Time::from_micros(take_whole(input)?));
            Some(Receipt {
                generation,
                amount,
                dated,
                turn: Span::ZERO,
                poured: Amount::new(take_whole(input)?),
            })
        };
        let taken = match place {
            0 => Taken::Nothing,
            1 => Taken::Local(receipt()?),
            2 => Taken::Store(receipt()?),
            _ => Taken::Fallback(Some(receipt()?)),
        };
        Some(Self { charge, taken, claimant })
    }
}

fn plain_charge(key: CounterKey, limit: Limit, amount: Amount, scope: Scope) -> Charge {
    let (role, effect, on_store_failure) = (Role::Required, Effect::Take, OnStoreFailure::Local);
    Charge {
        key,
        limit,
        amount,
        role,
        effect,
        scope,
        on_store_failure,
        ignores_gate: false,
        reach: Span::ZERO,
    }
}

fn position<T: PartialEq>(all: &[T], one: T) -> u64 {
    all.iter().take_while(|other| **other != one).count() as u64
}

fn take_one_of<T: Copy>(all: &[T], input: &mut &[u8]) -> Option<T> {
    all.get(take_whole(input)? as usize).copied()
}

fn write_limit(out: &mut Vec<u8>, limit: &Limit) {
    put_whole(out, limit.capacity().get());
    put_whole(out, limit.period().micros());
    match limit.algorithm() {
        Algorithm::SlidingWindow => put_whole(out, limit.is_in_flight().into()),
        Algorithm::FixedWindow => put_whole(out, 2),
        Algorithm::CalendarWindow(calendar) => {
            for number in [3, position(&UNITS, calendar.unit), calendar.count.into()] {
                put_whole(out, number);
            }
            put_bytes(out, calendar.zone.iana_name().unwrap_or("UTC").as_bytes());
        }
        Algorithm::TokenBucket { refill } => {
            put_whole(out, 4);
            put_real(out, *refill);
            put_whole(out, limit.warm_up().micros());
            put_real(out, limit.floor());
        }
    }
}

fn read_limit(input: &mut &[u8]) -> Option<Limit> {
    let (capacity, period) = (Amount::new(take_whole(input)?), Span::from_micros(take_whole(input)?));
    Some(match take_whole(input)? {
        0 => Limit::sliding_window(capacity, period),
        1 => Limit::in_flight(capacity, period),
        2 => Limit::fixed_window(capacity, period),
        3 => {
            let (unit, count) = (take_one_of(&UNITS, input)?, take_whole(input)? as u16);
            let zone = TimeZone::get(str::from_utf8(take_bytes(input)?).ok()?).ok()?;
            Limit::calendar_window(capacity, Calendar { unit, count, zone })
        }
        _ => Limit::token_bucket(take_number(input)?, period, capacity)
            .with_warm_up(Span::from_micros(take_whole(input)?))
            .with_floor(take_number(input)?),
    })
}

impl Ticket {
    pub fn domain(&self) -> &[u8] {
        &self.domain
    }

    /// How long after its issue it can be settled.
    pub fn ttl(&self) -> Span {
        self.ttl
    }

    pub fn claimants(&self) -> impl Iterator<Item = &Claimant> {
        self.items.iter().map(|item| &item.claimant)
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(64 + 64 * self.items.len());
        for number in
            [FORMAT_VERSION, self.ttl.micros(), position(&SCOPES, self.scope), self.items.len() as u64]
        {
            put_whole(&mut out, number);
        }
        put_bytes(&mut out, &self.nonce);
        put_bytes(&mut out, &self.domain);
        self.items.iter().for_each(|item| item.write(&mut out));
        out
    }

    fn from_bytes(mut input: &[u8]) -> Option<Self> {
        let input = &mut input;
        take_whole(input).filter(|version| *version == FORMAT_VERSION)?;
        let (ttl, scope) = (Span::from_micros(take_whole(input)?), take_one_of(&SCOPES, input)?);
        let count = take_whole(input).filter(|count| *count <= MAX_CHARGES as u64)?;
        let (nonce, domain) = (take_bytes(input)?.try_into().ok()?, take_bytes(input)?.into());
        let items = (0..count).map(|_| Item::read(input)).collect::<Option<_>>()?;
        input.is_empty().then_some(Self { nonce, ttl, scope, domain, items })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&URL_SAFE_NO_PAD.encode(self.to_bytes()))
    }
}

impl FromStr for Ticket {
    type Err = SettleError;

    fn from_str(text: &str) -> Result<Self, SettleError> {
        URL_SAFE_NO_PAD
            .decode(text.trim())
            .ok()
            .and_then(|bytes| Self::from_bytes(&bytes))
            .ok_or(SettleError::Unknown)
    }
}
