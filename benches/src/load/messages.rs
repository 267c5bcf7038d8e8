//! Requests that are encoded once and then only patched, and replies read no further than the verdict.

use prost::Message;
use quotaline_proto::envoy::extensions::common::ratelimit::v3::{RateLimitDescriptor, rate_limit_descriptor};
use quotaline_proto::rls::RateLimitRequest;
use quotaline_proto::rls::rate_limit_response::Code;
use quotaline_proto::v1::{BatchCheckLimitRequest, CheckLimitRequest, Descriptor, descriptor};

use super::{KeyPicker, Tally, http1};
use crate::rules::{DOMAIN, TENANT};
use crate::work::{Door, Keys, Work};

/// Every attribute value is a number of this many digits, so that all requests are of one length.
const DIGITS: usize = 10;

/// A flag for compression and a length come before each gRPC message.
const GRPC_PREFIX: usize = 5;

pub fn value_text(value: u64) -> String {
    format!("{value:0DIGITS$}")
}

#[derive(Clone, Copy)]
pub enum Method {
    Check,
    Batch(usize),
    ShouldRateLimit,
    Http(Door),
}

impl Method {
    pub fn of(work: &Work, door: Door) -> Self {
        if door.speaks_http() {
            Self::Http(door)
        } else if door.speaks_envoy() {
            Self::ShouldRateLimit
        } else {
            work.batch.map_or(Self::Check, Self::Batch)
        }
    }

    pub fn grpc_path(self) -> Option<&'static str> {
        Some(match self {
            Self::Check => "/quotaline.v1.RateLimiterService/CheckLimit",
            Self::Batch(_) => "/quotaline.v1.RateLimiterService/BatchCheckLimit",
            Self::ShouldRateLimit => "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit",
            Self::Http(_) => return None,
        })
    }

    pub fn decisions(self) -> usize {
        if let Self::Batch(size) = self { size } else { 1 }
    }

    /// Counts the verdicts in the body of a reply. Each that is missing is an error.
    pub fn count(self, body: &[u8], tally: &mut Tally) {
        let (message, before) = (body.get(GRPC_PREFIX..).unwrap_or_default(), tally.answered());
        match self {
            Self::Http(door) => return http1::count(door, body, tally),
            Self::Check => CheckVerdict::decode(message).unwrap_or_default().count(tally),
            Self::Batch(_) => {
                let results = BatchVerdicts::decode(message).unwrap_or_default().results;
                results.into_iter().filter_map(|result| result.response).for_each(|one| one.count(tally));
            }
            Self::ShouldRateLimit => match EnvoyVerdict::decode(message).unwrap_or_default().overall_code() {
                Code::Ok => tally.allowed += 1,
                Code::OverLimit => tally.denied += 1,
                Code::Unknown => {}
            },
        }
        tally.errors += (self.decisions() as u64).saturating_sub(tally.answered() - before);
    }
}

#[derive(Message)]
struct EnvoyVerdict {
    #[prost(enumeration = "Code", tag = "1")]
    overall_code: i32,
}

#[derive(Message)]
struct CheckVerdict {
    #[prost(bool, optional, tag = "1")]
    allowed: Option<bool>,
}

#[derive(Message)]
struct BatchVerdicts {
    #[prost(message, repeated, tag = "1")]
    results: Vec<BatchResult>,
}

#[derive(Message)]
struct BatchResult {
    #[prost(message, optional, tag = "1")]
    response: Option<CheckVerdict>,
}

impl CheckVerdict {
    fn count(&self, tally: &mut Tally) {
        tally.allowed += u64::from(self.allowed == Some(true));
        tally.denied += u64::from(self.allowed == Some(false));
    }
}

/// Where a value stands in the encoded request. It is the decision's key modulo `values`.
struct Slot {
    offset: usize,
    values: u64,
}

pub struct Template {
    body: Vec<u8>,
    slots: Vec<Slot>,
    slots_per_decision: usize,
    /// A signature cannot be patched, so with tokens each key has a whole request.
    signed: Vec<Vec<u8>>,
}

impl Template {
    pub fn new(work: &Work, door: Door) -> Self {
        let method = Method::of(work, door);
        let message = encode(work, door, method);
        let body = if door.speaks_http() { message } else { framed(&message) };
        let signed = match (door, work.keys) {
            (Door::AuthJwt, Keys::Uniform(count)) => {
                (0..count).map(|key| http1::request(door, &http1::token(key))).collect()
            }
            _ => Vec::new(),
        };
        let rules = work.rules.iter().map(|rule| (rule.attribute, rule.values));
        let mut slots = Vec::new();
        for (attribute, values) in rules.chain(work.tenants.map(|tenants| (TENANT, tenants))) {
            let mark = placeholder(attribute);
            let places = body.windows(DIGITS).enumerate().filter(|(_, text)| *text == mark.as_bytes());
            slots.extend(places.map(|(offset, _)| Slot { offset, values }));
        }
        slots.sort_by_key(|slot| slot.offset);
        Self { body, slots_per_decision: slots.len() / method.decisions(), slots, signed }
    }

    pub fn len(&self) -> usize {
        self.body.len()
    }

    /// The body of the next call.
    pub fn fill(&mut self, picker: &mut KeyPicker) -> &[u8] {
        if !self.signed.is_empty() {
            return &self.signed[picker.pick() as usize];
        }
        for slots in self.slots.chunks(self.slots_per_decision) {
            let key = picker.pick();
            for slot in slots {
                let mut value = key % slot.values;
                for digit in self.body[slot.offset..][..DIGITS].iter_mut().rev() {
                    *digit = b'0' + (value % 10) as u8;
                    value /= 10;
                }
            }
        }
        &self.body
    }
}

pub fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

fn placeholder(attribute: &str) -> String {
    format!("{attribute:#>DIGITS$}")
}

/// A request with one descriptor, or one attribute, for each rule.
fn encode(work: &Work, door: Door, method: Method) -> Vec<u8> {
    let descriptors = work.rules.iter().map(|rule| {
        let attributes = work.tenants.map(|_| TENANT).into_iter().chain([rule.attribute]);
        attributes.map(|attribute| (attribute.to_owned(), placeholder(attribute)))
    });
    let mut check = CheckLimitRequest { domain: DOMAIN.into(), ..Default::default() };
    if door.reads_yaml() {
        let entry = |(key, value)| descriptor::Entry { key, value };
        check.descriptors =
            descriptors.clone().map(|d| Descriptor { entries: d.map(entry).collect() }).collect();
    } else {
        check.attributes = descriptors.clone().flatten().collect();
    }
    match method {
        Method::Http(door) => http1::request(door, &placeholder("user")),
        Method::Check => check.encode_to_vec(),
        Method::Batch(size) => BatchCheckLimitRequest { requests: vec![check; size] }.encode_to_vec(),
        Method::ShouldRateLimit => {
            let entry = |(key, value)| rate_limit_descriptor::Entry { key, value };
            let descriptors = descriptors
                .map(|d| RateLimitDescriptor { entries: d.map(entry).collect(), ..Default::default() })
                .collect();
            RateLimitRequest { domain: DOMAIN.into(), descriptors, hits_addend: 1 }.encode_to_vec()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenarios::SCENARIOS;

    #[test]
    fn each_request_of_a_batch_gets_its_own_key_in_every_attribute() {
        let stacked = SCENARIOS.iter().find(|scenario| scenario.name == "stacked").unwrap().work;
        let work = Work { batch: Some(3), tenants: Some(2), ..stacked };
        let mut template = Template::new(&work, Door::Check);
        let body = template.fill(&mut KeyPicker::new(Keys::New));

        let requests = BatchCheckLimitRequest::decode(&body[GRPC_PREFIX..]).unwrap().requests;
        let values = |request: &CheckLimitRequest| {
            ["user", "org", "site", TENANT].map(|attribute| request.attributes[attribute].parse().unwrap())
        };
        let values: Vec<[u64; 4]> = requests.iter().map(values).collect();
        assert_eq!(values, [[1, 1, 0, 1], [2, 2, 0, 0], [3, 3, 0, 1]]);
    }
}
