use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use quotaline_proto::rls::rate_limit_response::Code;
use quotaline_proto::rls::rate_limit_service_client::RateLimitServiceClient;
use quotaline_proto::rls::{RateLimitRequest, RateLimitResponse};
use quotaline_proto::v1::batch_check_limit_response::result::Outcome;
use quotaline_proto::v1::rate_limiter_service_client::RateLimiterServiceClient;
use quotaline_proto::v1::{BatchCheckLimitRequest, CheckLimitRequest, CheckLimitResponse};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::transport::Channel;

use super::replica::endpoint;
use super::{Replica, eventually};

/// No flood outlasts this, even if its test hangs.
const LONGEST: Duration = Duration::from_secs(600);

/// Keeps the callers of a dead replica from spinning.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(10);

/// One call of a flood.
pub enum Call {
    Check(CheckLimitRequest),
    Batch(Vec<CheckLimitRequest>),
    Envoy(RateLimitRequest),
}

impl From<CheckLimitRequest> for Call {
    fn from(request: CheckLimitRequest) -> Self {
        Self::Check(request)
    }
}

impl From<Vec<CheckLimitRequest>> for Call {
    fn from(requests: Vec<CheckLimitRequest>) -> Self {
        Self::Batch(requests)
    }
}

impl From<RateLimitRequest> for Call {
    fn from(request: RateLimitRequest) -> Self {
        Self::Envoy(request)
    }
}

/// The answers so far. Each request of a batch counts as one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally {
    pub allowed: u64,
    pub denied: u64,
    /// How many of the allowed and denied were degraded. Envoy's protocol does not tell.
    pub degraded: u64,
    /// How many of the allowed were degraded.
    pub allowed_degraded: u64,
    pub gated: u64,
    pub errors: u64,
    pub first_error: Option<String>,
}

impl Tally {
    pub fn answered(&self) -> u64 {
        self.allowed + self.denied
    }

    /// Asserts that no call failed or was degraded, and says how many were allowed.
    #[track_caller]
    pub fn cleanly_allowed(&self) -> u64 {
        assert_eq!((self.errors, self.degraded), (0, 0), "errors or degraded answers: {self:?}");
        self.allowed
    }

    fn add_check(&mut self, reply: &CheckLimitResponse) {
        self.allowed += u64::from(reply.allowed());
        self.denied += u64::from(!reply.allowed());
        self.degraded += u64::from(reply.degraded);
        self.allowed_degraded += u64::from(reply.degraded && reply.allowed());
        self.gated += u64::from(reply.gated);
    }

    fn add_envoy(&mut self, reply: &RateLimitResponse) {
        match reply.overall_code() {
            Code::Ok => self.allowed += 1,
            Code::OverLimit => self.denied += 1,
            Code::Unknown => self.add_error("a reply without a code".into()),
        }
    }

    fn add_error(&mut self, error: String) {
        self.errors += 1;
        self.first_error.get_or_insert(error);
    }
}

/// Many calls at once, over many connections. It runs on a thread of its own, so the test may block.
#[must_use]
pub struct Flood {
    addresses: Vec<SocketAddr>,
    connections: usize,
    streams: usize,
    pause: Duration,
}

impl Flood {
    pub fn on<'a>(replicas: impl IntoIterator<Item = &'a Replica>) -> Self {
        let addresses = replicas.into_iter().map(Replica::grpc).collect();
        Self { addresses, connections: 4, streams: 4, pause: Duration::ZERO }
    }

    /// Connections to each replica: 4 unless set.
    pub fn connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    /// Calls in flight on each connection: 4 unless set.
    pub fn streams(self, streams: usize) -> Self {
        Self { streams, ..self }
    }

    /// Each stream rests this long between calls, which spares the machine in a long flood.
    pub fn pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Makes `calls` calls. `make` gets the number of each, from 0.
    pub async fn run<C: Into<Call>>(
        self,
        calls: u64,
        make: impl Fn(u64) -> C + Send + Sync + 'static,
    ) -> Tally {
        self.spawn(calls, make).finish().await
    }

    /// Makes calls until it is stopped or dropped.
    pub fn start<C: Into<Call>>(self, make: impl Fn(u64) -> C + Send + Sync + 'static) -> RunningFlood {
        self.spawn(u64::MAX, make)
    }

    fn spawn<C: Into<Call>>(
        self,
        calls: u64,
        make: impl Fn(u64) -> C + Send + Sync + 'static,
    ) -> RunningFlood {
        let shared = Arc::new(Shared {
            make: Box::new(move |number| make(number).into()),
            next: AtomicU64::new(0),
            end: AtomicU64::new(calls),
            tally: Mutex::default(),
        });
        let (report, finished) = oneshot::channel();
        let running = RunningFlood { shared: shared.clone(), finished };
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.expect("a runtime").block_on(self.drive(shared));
            // Nobody listens if the flood was dropped.
            let _ = report.send(());
        });
        running
    }

    async fn drive(self, shared: Arc<Shared>) {
        let addresses = self.addresses.iter().cycle().take(self.addresses.len() * self.connections);
        let channels: Vec<Channel> = addresses.map(|&address| endpoint(address).connect_lazy()).collect();
        let mut callers = JoinSet::new();
        for channel in channels.iter().cycle().take(channels.len() * self.streams) {
            callers.spawn(shared.clone().keep_calling(channel.clone(), self.pause));
        }
        callers.join_all().await;
    }
}

pub struct RunningFlood {
    shared: Arc<Shared>,
    finished: oneshot::Receiver<()>,
}

impl RunningFlood {
    pub fn tally(&self) -> Tally {
        self.shared.tally.lock().clone()
    }

    /// Waits until `more` further calls have been answered.
    pub async fn wait_for_answers(&self, more: u64) {
        let goal = self.tally().answered() + more;
        eventually("answers to the flood", async || self.tally().answered() >= goal).await;
    }

    /// Sends nothing more, and waits for the calls in flight.
    pub async fn stop(self) -> Tally {
        self.shared.stop();
        self.finish().await
    }

    async fn finish(mut self) -> Tally {
        (&mut self.finished).await.expect("the flood's thread does not panic");
        self.tally()
    }
}

impl Drop for RunningFlood {
    fn drop(&mut self) {
        self.shared.stop();
    }
}

struct Shared {
    make: Box<dyn Fn(u64) -> Call + Send + Sync>,
    next: AtomicU64,
    end: AtomicU64,
    tally: Mutex<Tally>,
}

impl Shared {
    fn stop(&self) {
        self.end.store(0, Ordering::Relaxed);
    }

    async fn keep_calling(self: Arc<Self>, channel: Channel, pause: Duration) {
        let start = Instant::now();
        loop {
            let number = self.next.fetch_add(1, Ordering::Relaxed);
            if number >= self.end.load(Ordering::Relaxed) {
                return;
            }
            assert!(start.elapsed() < LONGEST, "the flood ran for {LONGEST:?}");
            if let Err(status) = self.call(channel.clone(), (self.make)(number)).await {
                self.tally.lock().add_error(format!("{status:?}"));
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            } else if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
        }
    }

    async fn call(&self, channel: Channel, call: Call) -> Result<(), Status> {
        match call {
            Call::Check(request) => {
                let reply = RateLimiterServiceClient::new(channel).check_limit(request).await?;
                self.tally.lock().add_check(reply.get_ref());
            }
            Call::Batch(requests) => {
                let request = BatchCheckLimitRequest { requests };
                let reply = RateLimiterServiceClient::new(channel).batch_check_limit(request).await?;
                let mut tally = self.tally.lock();
                for result in reply.into_inner().results {
                    match result.outcome {
                        Some(Outcome::Response(reply)) => tally.add_check(&reply),
                        other => tally.add_error(format!("{other:?}")),
                    }
                }
            }
            Call::Envoy(request) => {
                let reply = RateLimitServiceClient::new(channel).should_rate_limit(request).await?;
                self.tally.lock().add_envoy(reply.get_ref());
            }
        }
        Ok(())
    }
}
