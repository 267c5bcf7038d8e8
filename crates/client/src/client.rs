//! The methods of the service, each with a deadline.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use quotaline_proto::v1::BatchCheckLimitRequest;
use quotaline_proto::v1::batch_check_limit_response::result::Outcome;
use quotaline_proto::v1::rate_limiter_service_client::RateLimiterServiceClient;
use tokio::runtime::Handle;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Response, Status};

use crate::{Admission, Builder, Call, Decision, Error, Feedback, GetQuotaResponse, ReportResponse};
use crate::{Settled, Settlement};

type Stub = RateLimiterServiceClient<Channel>;

/// What a check answers while the server is out of reach or too slow. A mistake is an error either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnOutage {
    /// Fail open.
    Allow,
    /// Fail closed.
    Deny,
}

/// Asks a Quotaline server, and reconnects by itself. Clones are cheap and share its connections.
#[derive(Clone, Debug)]
pub struct Client(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    prompt: Stub,
    /// Waiting calls have their own connection, so that they cannot use up the streams of the others.
    waiting: Stub,
    timeout: Duration,
    on_outage: OnOutage,
    runtime: Handle,
    in_outage: AtomicBool,
}

impl Client {
    /// A client with the default settings. It must be made within a Tokio runtime.
    pub fn new(address: impl Into<String>, on_outage: OnOutage) -> Result<Self, Error> {
        Self::builder(address, on_outage).build()
    }

    /// `address` is `HOST:PORT`, `http://HOST:PORT`, `https://HOST:PORT` or `unix:PATH`.
    pub fn builder(address: impl Into<String>, on_outage: OnOutage) -> Builder {
        Builder::new(address.into(), on_outage)
    }

    pub(crate) fn from_endpoint(
        endpoint: &Endpoint,
        timeout: Duration,
        on_outage: OnOutage,
        runtime: Handle,
    ) -> Self {
        // A full batch's reply can pass tonic's 4 MiB, after its calls have been charged.
        let stub = || Stub::new(endpoint.connect_lazy()).max_decoding_message_size(usize::MAX);
        let in_outage = AtomicBool::new(false);
        Self(Arc::new(Shared { prompt: stub(), waiting: stub(), timeout, on_outage, runtime, in_outage }))
    }

    /// Charges the call to all its limits, or to none. A denial is a [`Decision`], not an error.
    pub async fn check(&self, call: Call) -> Result<Decision, Error> {
        let wait = call.longest_wait();
        let reply =
            self.send(call.0, wait, |mut stub, request| async move { stub.check_limit(request).await });
        Decision::new(reply.await, self.0.on_outage)
    }

    /// Returns when the call's turn comes, or denies it if that lies beyond `max_wait`. Dropping the
    /// future gives up the turn.
    pub async fn wait(&self, call: Call, max_wait: Duration) -> Result<Decision, Error> {
        self.check(call.max_wait(max_wait)).await
    }

    /// Makes independent checks in one request, and gives their results in order. None of them may wait.
    pub async fn batch(
        &self,
        calls: impl IntoIterator<Item = Call>,
    ) -> Result<Vec<Result<Decision, Error>>, Error> {
        let requests: Vec<_> = calls.into_iter().map(|call| call.0).collect();
        let count = requests.len();
        let reply =
            self.send(BatchCheckLimitRequest { requests }, Duration::ZERO, |mut stub, request| async move {
                stub.batch_check_limit(request).await
            });
        let decide = |outcome| {
            let result = match outcome {
                Some(Outcome::Response(reply)) => Ok(reply),
                Some(Outcome::Error(error)) => {
                    Err(Error::from_status(Status::new(error.code.into(), error.message)))
                }
                None => Err(Error::Outage("the reply lacks a result".into())),
            };
            Decision::new(result, self.0.on_outage)
        };
        match reply.await {
            Ok(reply) => Ok(reply.results.into_iter().map(|result| decide(result.outcome)).collect()),
            Err(error) => Ok(vec![Ok(Decision::new(Err(error), self.0.on_outage)?); count]),
        }
    }

    /// Reads the limits that would apply to the call, and charges nothing.
    pub async fn quota(&self, call: Call) -> Result<GetQuotaResponse, Error> {
        let request = call.into_quota_request();
        self.send(request, Duration::ZERO, |mut stub, request| async move { stub.get_quota(request).await })
            .await
    }

    /// Charges the call's costs as estimates, and takes a place under its limits on calls in flight.
    pub async fn hold(&self, mut call: Call) -> Result<Admission, Error> {
        call.0.hold = true;
        let (client, waits) = (self.clone(), !call.longest_wait().is_zero());
        let admit = async move { Ok(Admission::new(client.check(call).await?, client)) };
        if waits {
            return admit.await;
        }
        // In a task, so that the ticket is still received and settled if the caller goes away meanwhile.
        self.runtime().spawn(admit).await.map_err(|error| Error::Outage(error.to_string()))?
    }

    /// Settles a ticket from [`Hold::into_ticket`](crate::Hold::into_ticket). It is safe to repeat.
    pub async fn settle(&self, ticket: impl Into<String>, settlement: Settlement) -> Result<Settled, Error> {
        let request = settlement.into_request(ticket.into());
        let reply =
            self.send(request, Duration::ZERO, |mut stub, request| async move { stub.settle(request).await });
        Ok(if reply.await?.already_settled() { Settled::Before } else { Settled::Now })
    }

    /// Gives feedback to the call's adaptive limits.
    pub async fn report(&self, call: Call, feedback: impl Into<Feedback>) -> Result<ReportResponse, Error> {
        let request = call.into_report(feedback.into());
        self.send(request, Duration::ZERO, |mut stub, request| async move { stub.report(request).await })
            .await
    }

    pub(crate) fn runtime(&self) -> &Handle {
        &self.0.runtime
    }

    /// Never sends twice: a check whose reply was lost may have been charged.
    async fn send<Message: Clone, Reply, Exchange>(
        &self,
        message: Message,
        wait: Duration,
        method: impl Fn(Stub, Request<Message>) -> Exchange,
    ) -> Result<Reply, Error>
    where
        Exchange: Future<Output = Result<Response<Reply>, Status>>,
    {
        let stub = if wait.is_zero() { &self.0.prompt } else { &self.0.waiting };
        let timeout = wait + self.0.timeout;
        let attempt = |message| {
            let mut request = Request::new(message);
            // The header lets the server answer in time. The timer covers connecting as well.
            request.set_timeout(timeout);
            method(stub.clone(), request)
        };
        let exchange = async {
            match attempt(message.clone()).await {
                Err(status) if was_never_sent(&status) => attempt(message).await,
                result => result,
            }
        };
        let result = match tokio::time::timeout(timeout, exchange).await {
            Ok(result) => result.map(Response::into_inner).map_err(Error::from_status),
            Err(_) => Err(Error::Outage(format!("no reply within {timeout:?}"))),
        };
        self.log_change(result.as_ref().err().filter(|error| error.is_outage()));
        result
    }

    fn log_change(&self, outage: Option<&Error>) {
        let (was, is) = (&self.0.in_outage, outage.is_some());
        if was.load(Ordering::Relaxed) != is && was.swap(is, Ordering::Relaxed) != is {
            match outage {
                Some(error) => tracing::warn!(on_outage = ?self.0.on_outage, "{error}"),
                None => tracing::info!("Quotaline is answering again"),
            }
        }
    }
}

/// The first request after the server has retired a connection can be dropped unsent, on its way to that one.
fn was_never_sent(status: &Status) -> bool {
    let mut causes = std::iter::successors(std::error::Error::source(status), |&error| error.source());
    causes.any(|cause| cause.downcast_ref().is_some_and(hyper::Error::is_canceled))
}
