//! The keys of a limit's table that go beyond a rate: calls in flight, warm-up, feedback and priorities.

use quotaline_core::{Amount, Limit, Priority, Reserve, Span};
use toml::de::DeTable;

use super::reader::{Field, Reader};
use crate::{Period, Rate};

const DEFAULT_FLOOR: f64 = 0.1;

impl Reader<'_> {
    /// `count` is the `in_flight` of `table`.
    pub(super) fn in_flight_limit(&mut self, count: Field, table: &DeTable) -> Option<Limit> {
        for field in ["rate", "algorithm", "burst", "time_zone"].iter().filter_map(|it| Field::of(table, it))
        {
            let message = format!("a limit on calls in flight has no `{}`", field.key);
            self.report(field, message, "give the rate a limit of its own in the same list");
        }
        let capacity = self.integer(count).map(Amount::new);
        if capacity > Some(Limit::MAX_CAPACITY) {
            self.report(count, "the number is out of range", "use a number from 0 to 10^15");
        }
        let Some(ttl) = Field::of(table, "ttl") else {
            let hint =
                "add ttl = \"30s\", longer than any call takes: it frees the place of a crashed caller";
            self.report(count, "a limit on calls in flight needs a `ttl`", hint);
            return None;
        };
        self.span(ttl).zip(capacity).map(|(ttl, capacity)| Limit::in_flight(capacity, ttl))
    }

    /// `limit` with what `table` adds to it. A faulty key is reported and left out.
    pub(super) fn paced(&mut self, mut limit: Limit, table: &DeTable) -> Limit {
        if let Some(ttl) = Field::of(table, "ttl").filter(|_| !limit.is_in_flight()) {
            self.report(ttl, "only a limit on calls in flight has a `ttl`", "remove it");
        }
        if let Some(warm_up) = self.key_of_bucket(&limit, table, "warm_up").and_then(|it| self.span(it)) {
            limit = limit.with_warm_up(warm_up);
        }
        if let Some(field) = self.key_of_bucket(&limit, table, "adaptive") {
            limit = self.adaptive(&limit, field).unwrap_or(limit);
        }
        match Field::of(table, "reserve").and_then(|it| self.reserve(&limit, it)) {
            Some(reserve) => limit.with_reserve(reserve),
            None => limit,
        }
    }

    fn key_of_bucket<'a>(
        &mut self,
        limit: &Limit,
        table: &'a DeTable<'a>,
        key: &'a str,
    ) -> Option<Field<'a>> {
        let field = Field::of(table, key)?;
        if !limit.is_bucket() {
            let hint = "give the limit a `rate` and algorithm = \"token-bucket\"";
            self.report(field, format!("only a token bucket has `{key}`"), hint);
        }
        // A bucket that is closed has no rate to lower.
        (limit.is_bucket() && limit.rate() > 0.0).then_some(field)
    }

    fn adaptive(&mut self, limit: &Limit, field: Field) -> Option<Limit> {
        let table = self.table(field, "write adaptive = { floor = \"10%\", target_latency = \"500ms\" }")?;
        self.check_keys(table, &["floor", "target_latency"]);
        let floor = Field::of(table, "floor").and_then(|it| self.floor(limit, it));
        let limit = limit.clone().with_floor(floor.unwrap_or(DEFAULT_FLOOR));
        let Some(target) = Field::of(table, "target_latency") else { return Some(limit) };
        let latency = self.span(target)?;
        if latency > Limit::MAX_TARGET_LATENCY {
            self.report(target, "the target latency is too long", "use an hour at most");
        }
        Some(limit.with_target_latency(latency))
    }

    /// As a share of the limit's rate.
    fn floor(&mut self, limit: &Limit, field: Field) -> Option<f64> {
        let of_rate = |Rate { count, period }| {
            count * limit.period().micros() as f64 / period.length.micros() as f64 / limit.rate()
        };
        let text = field.value.get_ref().as_str().unwrap_or_default();
        let share = percent(text).map(|it: f64| it / 100.0).or_else(|| text.parse().ok().map(of_rate));
        let share = share.filter(|share| *share > 0.0 && *share < 1.0);
        if share.is_none() {
            let hint = "write a rate such as \"1/s\", or a share such as \"10%\"";
            self.report(field, "the floor must be a rate above 0 and below the limit's", hint);
        }
        share
    }

    fn reserve(&mut self, limit: &Limit, field: Field) -> Option<Reserve> {
        let table = self.table(field, "write reserve = { high = \"20%\" }")?;
        self.check_keys(table, &["high", "normal"]);
        let [high, normal] =
            ["high", "normal"].map(|key| Field::of(table, key).map_or(Some(0), |it| self.share(it)));
        let (reserve, capacity) =
            (Reserve { high_percent: high?, normal_percent: normal? }, limit.capacity());
        if !capacity.is_zero() && reserve.withheld(capacity, Priority::Low) >= capacity {
            let size = if limit.is_bucket() { "burst" } else { "limit" };
            let message =
                format!("the reserve leaves low priority nothing of a {size} of {}", capacity.get());
            self.report(field, message, format!("reserve less, or raise the {size}"));
        }
        Some(reserve)
    }

    fn share(&mut self, field: Field) -> Option<u8> {
        let share = field.value.get_ref().as_str().and_then(percent).filter(|share| *share < 100);
        if share.is_none() {
            self.report(field, "a share is a whole percentage below 100", "write it as in \"20%\"");
        }
        share
    }

    fn span(&mut self, field: Field) -> Option<Span> {
        let period = field.value.get_ref().as_str().and_then(|text| text.parse::<Period>().ok());
        if period.is_none() {
            let hint = "write it with its unit, as in \"500ms\", \"30s\" or \"5m\"";
            self.report(field, "expected a length of time of 10 ms or more", hint);
        }
        period.map(|period| period.length)
    }
}

fn percent<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim().strip_suffix('%')?.trim().parse().ok()
}
