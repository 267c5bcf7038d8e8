//! The part of a call that waits for the store, but never past its deadline.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, Either, Ready, ready};
use quotaline_core::{Adjustment, Charge, Verdict};
use smallvec::SmallVec;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::Op;
use crate::call::{Call, Claim, Part, Taken};
use crate::engine::Shared;
use crate::lane::{Reply, Unanswered};

/// The most that is kept back from a caller's deadline.
const LONGEST_MARGIN: Duration = Duration::from_millis(50);
const TIMER_RESOLUTION: Duration = Duration::from_millis(1);

/// Await it for the verdict.
// The usual answer is the large variant, and boxing it would cost every call an allocation.
#[allow(clippy::large_enum_variant)]
pub enum Decision {
    Ready(Verdict),
    Pending(Pending),
}

impl IntoFuture for Decision {
    type Output = Verdict;
    type IntoFuture = Either<Ready<Verdict>, BoxFuture<'static, Verdict>>;

    fn into_future(self) -> Self::IntoFuture {
        match self {
            Self::Ready(verdict) => Either::Left(ready(verdict)),
            Self::Pending(pending) => Either::Right(pending.into_future()),
        }
    }
}

/// A call whose claim is queued. If it is dropped the claim stands: Envoy lets through a request that
/// it has stopped waiting for, so that request has to be counted.
pub struct Pending(BoxFuture<'static, Verdict>);

impl IntoFuture for Pending {
    type Output = Verdict;
    type IntoFuture = BoxFuture<'static, Verdict>;

    fn into_future(self) -> Self::IntoFuture {
        self.0
    }
}

impl Pending {
    pub(crate) fn new(shared: Arc<Shared>, charges: &[Charge], mut call: Call, claim: Claim) -> Self {
        let charges: SmallVec<[Charge; 2]> = charges.into();
        let give_up_at = answer_by(shared.settings.timeout, call.options.deadline);
        Self(Box::pin(async move { call.complete(&shared, &charges, claim, give_up_at).await }))
    }
}

impl Call {
    /// Takes the call all the way, for those who need its receipts as well as its verdict.
    pub async fn run(&mut self, shared: &Arc<Shared>, charges: &[Charge]) -> Verdict {
        match self.advance(shared, charges) {
            Some(claim) => {
                self.complete(
                    shared,
                    charges,
                    claim,
                    answer_by(shared.settings.timeout, self.options.deadline),
                )
                .await
            }
            None => self.finish(shared, charges),
        }
    }

    async fn complete(
        &mut self,
        shared: &Arc<Shared>,
        charges: &[Charge],
        mut claim: Claim,
        give_up_at: Instant,
    ) -> Verdict {
        let mut late = None;
        loop {
            match timeout_at(give_up_at, &mut claim.reply).await {
                Ok(Ok(Ok(rulings))) => self.accept(&claim.indices, rulings, charges),
                Ok(Ok(Err(why))) => self.fall_back(&claim.indices, why),
                Ok(Err(_courier_gone)) => self.fall_back(&claim.indices, Unanswered::InDoubt),
                Err(_elapsed) => {
                    let lane = shared.lane_for(&charges[claim.indices[0]]);
                    if !lane.is_some_and(|lane| lane.withdraw(claim.place)) {
                        self.fall_back(&claim.indices, Unanswered::InDoubt);
                        late = Some(claim);
                    }
                    self.run_out_of_time();
                }
            }
            match self.advance(shared, charges) {
                Some(next) => claim = next,
                None => break,
            }
        }
        let verdict = self.finish(shared, charges);
        if let Some(Claim { indices, reply, .. }) = late {
            // A charge that a lease came to cover meanwhile is paid for, and owes the store nothing.
            let owed = |index: usize| {
                self.ruling.applies(&charges[index]) && matches!(self.parts[index].taken, Taken::Fallback(_))
            };
            let account = indices
                .iter()
                .map(|&index| (charges[index].clone(), owed(index).then_some(self.parts[index])))
                .collect();
            tokio::spawn(settle_late(shared.clone(), account, reply));
        }
        verdict
    }
}

/// The end of a wait of up to `longest`. A quarter of the caller's time is kept for the way here and
/// back: Envoy's 20 ms leave the store 14.
pub(crate) fn answer_by(longest: Duration, deadline: Option<Instant>) -> Instant {
    let now = Instant::now();
    let allowed = deadline.map_or(longest, |deadline| {
        let left = deadline.saturating_duration_since(now);
        left.saturating_sub((left / 4).min(LONGEST_MARGIN) + TIMER_RESOLUTION).min(longest)
    });
    now + allowed
}

/// Makes the store's count agree with the answer that the fallback gave while the claim was in flight.
/// `account` has each charge of the claim, with its part if that answer used it.
async fn settle_late(
    shared: Arc<Shared>,
    account: Vec<(Charge, Option<Part>)>,
    reply: oneshot::Receiver<Reply>,
) {
    let rulings = match reply.await {
        Ok(Ok(rulings)) => rulings,
        Ok(Err(Unanswered::NotRun)) => SmallVec::new(),
        Ok(Err(Unanswered::InDoubt)) | Err(_) => return,
    };
    for (position, (charge, owed)) in account.iter().enumerate() {
        match (rulings.get(position).and_then(|ruled| ruled.receipt), owed) {
            // To the store alone. This replica's copy may never have had it, and would lose other usage.
            (Some(receipt), None) => {
                let (key, limit, adjustment) =
                    (charge.key, charge.limit.clone(), Adjustment::Less(receipt.amount));
                shared
                    .lane_for(charge)
                    .inspect(|lane| lane.tell(Op::Adjust { key, limit, receipt, adjustment }));
            }
            (None, Some(part)) => part.owe(&shared, charge, true),
            (Some(_), Some(_)) | (None, None) => {}
        }
    }
}
