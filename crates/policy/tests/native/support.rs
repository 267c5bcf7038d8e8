use std::collections::HashMap;

use quotaline_core::{Basis, Charge, Counter, CounterKey, Ruling, Time, Verdict};
use quotaline_policy::{Attribute, Call, Domain, Loaded, Plan, Problems, Rules, Source, load};

/// TOML for policies of the domain `api`, each given as its name and its other lines, split by `; `.
pub fn toml(policies: &[(&str, &str)]) -> String {
    let table = |(name, lines): &(&str, &str)| {
        format!("[[policy]]\ndomain = 'api'\nname = '{name}'\n{}\n", lines.replace("; ", "\n"))
    };
    policies.iter().map(table).collect()
}

pub fn try_load(text: &str) -> Result<Loaded, Problems> {
    load(None, &[Source::new("rules.toml", text)])
}

pub struct Api(pub Rules);

impl Api {
    pub fn new(policies: &[(&str, &str)]) -> Self {
        Self::from_text(&toml(policies))
    }

    pub fn from_text(text: &str) -> Self {
        Self(try_load(text).unwrap_or_else(|problems| panic!("{problems}")).rules)
    }

    pub fn domain(&self) -> &Domain {
        self.0.domain(b"api").unwrap()
    }

    /// `call` is such as `user=ann plan=pro`.
    pub fn plan(&self, call: &str) -> Plan<'_> {
        self.domain().plan(&Call::new(&attributes(call))).unwrap()
    }

    /// The policy of each charge, or else the action and its policy.
    pub fn outcome(&self, call: &str) -> String {
        outcome(&self.plan(call))
    }

    pub fn keys(&self, call: &str) -> Vec<CounterKey> {
        self.plan(call).charges.iter().map(|charge| charge.key).collect()
    }

    #[track_caller]
    pub fn assert_outcomes(&self, cases: &[(&str, &str)]) {
        for (call, expected) in cases {
            assert_eq!(self.outcome(call), *expected, "for {call}");
        }
    }
}

pub fn attributes(call: &str) -> Vec<Attribute<'_>> {
    let pairs = call.split(' ').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| Attribute::new(key, value)).collect()
}

pub fn outcome(plan: &Plan) -> String {
    if let Some(action) = plan.action {
        assert!(plan.charges.is_empty());
        return format!("{:?} by {}", action.action, text(&action.label.policy));
    }
    plan.origins.iter().map(|origin| text(&origin.label.policy)).collect::<Vec<_>>().join(" ")
}

pub fn text(bytes: &[u8]) -> &str {
    str::from_utf8(bytes).unwrap()
}

/// Decides charges on plain counters.
#[derive(Default)]
pub struct Counters(HashMap<CounterKey, Counter>);

impl Counters {
    pub fn decide(&mut self, charges: &[Charge], now: Time) -> Verdict {
        let mut ruling = Ruling::default();
        let mut unmet = Vec::new();
        for charge in charges {
            let need = charge.need([]);
            let fits = self.counter(charge).fits(charge, need, now);
            if !fits {
                ruling.refuse(charge.role);
            }
            unmet.push((!fits).then_some(need));
        }
        let standings = charges.iter().zip(unmet).map(|(charge, unmet)| {
            if ruling.applies(charge) {
                self.counter(charge).apply(charge, now);
            }
            self.counter(charge).standing(&charge.limit, unmet, now)
        });
        Verdict::new(ruling.allows(), charges, standings.collect(), Basis::Exact)
    }

    /// How many of 1,000 calls at one moment pass.
    pub fn admitted(&mut self, plan: &Plan) -> usize {
        (0..1000).filter(|_| self.decide(&plan.charges, Time::from_micros(1)).allowed).count()
    }

    fn counter(&mut self, charge: &Charge) -> &mut Counter {
        self.0.entry(charge.key).or_insert_with(|| Counter::empty(&charge.limit))
    }
}
