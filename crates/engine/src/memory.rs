//! The part of a call that memory can settle: local counters, leases, remembered denials and the fallback.

use quotaline_core::{Amount, Basis, Charge, Counter, Effect, OnStoreFailure, Span, Standing, Time};
use smallvec::SmallVec;

use crate::call::{Call, Indices, Purpose, Taken};
use crate::clock::Moment;
use crate::engine::Shared;
use crate::lane::Lane;
use crate::slot::Slot;
use crate::table::Shard;
use crate::{Op, lease};

/// Counters with a period of this or more are saved across restarts, and so are those of open holds.
const DURABLE_PERIOD: Span = Span::HOUR;
/// The wait that a caller is given when no counter can say: the table is full, or `deny` has spoken.
const BLIND_WAIT: Span = Span::SECOND;

/// Who answers for a charge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Local,
    Lease,
    /// The store has just shown that there is too little free.
    Remembered,
    Fallback(OnStoreFailure),
    /// A new counter, in a table where all the others are spent.
    NoRoom,
    Store,
}

struct Look<'a> {
    index: usize,
    source: Source,
    /// The need that does not fit.
    unmet: Option<Amount>,
    now: Moment,
    lane: Option<&'a Lane>,
}

impl Call {
    /// Settles the open charges that need not wait for the store. Gives those for the next claim, if any.
    pub fn consult_memory<'a>(
        &mut self,
        shared: &'a Shared,
        charges: &[Charge],
    ) -> Option<(&'a Lane, Indices)> {
        let open: Indices =
            (0..charges.len()).filter(|&index| self.parts[index].standing.is_none()).collect();
        if open.is_empty() {
            return None;
        }
        let mut locked = shared.table.lock_all(open.iter().map(|&index| &charges[index].key));
        // Read under the locks: a lease must not be judged by a time from before the wait for them.
        let now = shared.clock.now();

        let mut looks = SmallVec::<[Look; 4]>::new();
        for (position, &index) in open.iter().enumerate() {
            let charge = &charges[index];
            let need = charge.need(open[..position].iter().map(|&earlier| &charges[earlier]));
            let look = self.look(shared, locked.shard(&charge.key), index, charge, need, now);
            if look.unmet.is_some() {
                self.ruling.refuse(charge.role);
            }
            looks.push(look);
        }
        self.ruling.weigh_alternatives(charges);

        let narrowest = looks
            .iter()
            .filter(|look| look.source == Source::Store && self.is_at_stake(&charges[look.index]))
            .filter_map(|look| Some((charges[look.index].limit.capacity(), look.lane?)))
            .min_by_key(|(capacity, _)| *capacity);
        let mut claimed = Indices::new();
        for look in &looks {
            let charge = &charges[look.index];
            let shard = locked.shard(&charge.key);
            match narrowest.filter(|_| look.unmet.is_none() && self.is_at_stake(charge)) {
                Some((_, lane)) if look.source == Source::Store => {
                    if look.lane.is_some_and(|own| own.partition == lane.partition) {
                        claimed.push(look.index);
                        self.tend_leases(shared, shard.slots.get_mut(&charge.key), charge, look);
                    }
                }
                Some((capacity, _)) if charge.limit.capacity() > capacity => {}
                _ => self.settle(shared, shard, charge, look),
            }
        }
        narrowest.map(|(_, lane)| (lane, claimed))
    }

    /// Whether the charge's counter still matters to this call.
    fn is_at_stake(&self, charge: &Charge) -> bool {
        self.purpose == Purpose::Read || self.ruling.applies(charge)
    }

    fn look<'a>(
        &self,
        shared: &'a Shared,
        shard: &mut Shard,
        index: usize,
        charge: &Charge,
        mut need: Amount,
        now: Time,
    ) -> Look<'a> {
        let lane = shared.lane_for(charge);
        let now = lane.map_or(Moment::local(now), |lane| lane.moment(now));
        let mut slot = shard.slots.get_mut(&charge.key);
        if let Some(slot) = &mut slot {
            slot.counter.rewind(&charge.limit, now.counter);
        }
        let has_room_for = |need| match &slot {
            Some(slot) => slot.counter.fits(charge, need, now.counter),
            None => Counter::empty(&charge.limit).fits(charge, need, now.counter),
        };
        let mut fits = has_room_for(need);
        let is_new = slot.is_none();
        let mut source = match lane {
            None => Source::Local,
            Some(lane) => {
                let slot = slot.as_deref().filter(|_| self.purpose != Purpose::Read);
                let leases = slot.and_then(Slot::leases).filter(|_| charge.effect != Effect::Refund);
                if leases.is_some_and(|leases| leases.cover(&charge.limit, need, now.local)) {
                    Source::Lease
                } else if self.options.gates(charge) {
                    Source::Fallback(OnStoreFailure::Local)
                } else if !fits
                    && slot.is_some_and(|slot| {
                        slot.remembers_denial(charge, need, now.local, lane.latest_store_time(now))
                    })
                {
                    Source::Remembered
                } else if self.parts[index].unanswered.is_some() || !shared.can_reach(lane) {
                    Source::Fallback(charge.on_store_failure)
                } else {
                    Source::Store
                }
            }
        };
        if source == Source::Fallback(OnStoreFailure::Split) {
            // A share is rounded down, but a limit too small to divide must not shut everyone out.
            need = need.max((need * shared.replicas()).min(charge.limit.capacity()));
            fits = has_room_for(need);
        }
        match source {
            Source::Lease | Source::Store => fits = true,
            Source::Fallback(OnStoreFailure::Deny) => fits = need.is_zero(),
            Source::Local | Source::Fallback(OnStoreFailure::Local | OnStoreFailure::Split) => {
                let needs_slot = is_new && takes_room(charge) && (fits || charge.effect == Effect::Incurred);
                if needs_slot && !shared.make_room(shard, &charge.key, now.local) {
                    (source, fits) = (Source::NoRoom, false);
                }
            }
            Source::Remembered | Source::NoRoom | Source::Fallback(OnStoreFailure::Allow) => {}
        }
        Look { index, source, unmet: (!fits).then_some(need), now, lane }
    }

    /// Applies the charge if the ruling says so, and records how its counter stands.
    fn settle(&mut self, shared: &Shared, shard: &mut Shard, charge: &Charge, look: &Look) {
        let (limit, now) = (&charge.limit, look.now);
        let taken =
            if self.ruling.applies(charge) { take(shared, shard, charge, look) } else { Taken::Nothing };
        let mut slot = shard.slots.get_mut(&charge.key);
        if matches!(taken, Taken::Lease(_)) {
            self.tend_leases(shared, slot.as_deref_mut(), charge, look);
        }
        self.parts[look.index].syncs = slot.as_ref().map_or(0, |slot| slot.syncs);
        let mut standing = match &slot {
            Some(slot) => {
                slot.counter.standing(limit, look.unmet, now.counter).without(slot.unspent(), limit)
            }
            None => Counter::empty(limit).standing(limit, look.unmet, now.counter),
        };
        match look.source {
            Source::Local | Source::Lease | Source::Remembered => {}
            Source::Store => standing.current = slot.is_some_and(|slot| slot.is_fresh(now.local)),
            Source::Fallback(_) if self.options.gates(charge) => self.mark_inexact(charge, Basis::Gated),
            Source::Fallback(_) | Source::NoRoom => self.mark_inexact(charge, Basis::Degraded),
        }
        if standing.exceeded && matches!(look.source, Source::NoRoom | Source::Fallback(OnStoreFailure::Deny))
        {
            let retry_after = standing.retry_after.map(|wait| wait.max(BLIND_WAIT));
            let reset_after = retry_after.unwrap_or(standing.reset_after);
            standing = Standing { remaining: Amount::ZERO, reset_after, retry_after, ..standing };
        }
        self.parts[look.index].standing = Some(standing);
        self.parts[look.index].taken = taken;
    }

    /// Keeps a busy counter supplied with leases, and ends any that a change of rule has outdated: they
    /// go back ahead of this call's claim.
    fn tend_leases(&self, shared: &Shared, slot: Option<&mut Slot>, charge: &Charge, look: &Look) {
        let (Some(slot), Some(lane), Purpose::Decide) = (slot, look.lane, self.purpose) else { return };
        let (key, limit, now) = (charge.key, &charge.limit, look.now.local);
        if let (Source::Store, Some(leases)) = (look.source, slot.leases_mut()) {
            leases.end_if_outdated(limit, now);
        }
        let Some(life) = lease::life(limit) else { return };
        let seen_lately = slot.leases().is_some() || slot.synced_within(life, now);
        if seen_lately
            && charge.effect != Effect::Refund
            && let Some(want) = slot.start_leasing().note(charge, life, now)
            && shared.may_lease(lane)
            && !self.options.gates(charge)
        {
            lane.tell(Op::Lease { key, limit: limit.clone(), want, life });
        }
    }
}

fn takes_room(charge: &Charge) -> bool {
    charge.effect != Effect::Refund && !charge.amount.is_zero()
}

fn take(shared: &Shared, shard: &mut Shard, charge: &Charge, look: &Look) -> Taken {
    let count = |shard: &mut Shard, charge: &Charge| {
        let slot = if takes_room(charge) {
            shard.slot(charge.key, &charge.limit)
        } else {
            shard.slots.get_mut(&charge.key)?
        };
        let receipt = slot.counter.apply(charge, look.now.counter);
        slot.changed(&charge.limit, look.now);
        slot.durable = look.source == Source::Local
            && (charge.limit.period() >= DURABLE_PERIOD || charge.limit.is_in_flight());
        shard.durable_changes += u64::from(slot.durable);
        receipt
    };
    match look.source {
        Source::Local => count(shard, charge).map_or(Taken::Nothing, Taken::Local),
        Source::Lease => {
            let leases = shard.slots.get_mut(&charge.key).and_then(Slot::leases_mut);
            leases
                .and_then(|leases| leases.spend(charge, look.now.local))
                .map_or(Taken::Nothing, Taken::Lease)
        }
        Source::Fallback(OnStoreFailure::Local) => Taken::Fallback(count(shard, charge)),
        // Counted as if every replica had just done the same, which leaves each its share of what was left.
        Source::Fallback(OnStoreFailure::Split) => Taken::Fallback(count(
            shard,
            &Charge { amount: charge.amount * shared.replicas(), ..charge.clone() },
        )),
        Source::Fallback(OnStoreFailure::Allow | OnStoreFailure::Deny) => Taken::Fallback(None),
        Source::Remembered | Source::NoRoom | Source::Store => Taken::Nothing,
    }
}
