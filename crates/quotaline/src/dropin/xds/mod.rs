//! Rules by xDS: one state-of-the-world stream, in which each response replaces all domains.

mod resources;
mod subscription;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use quotaline_policy::envoy::Options;
use quotaline_proto::xds::discovery_request::Status;
use quotaline_proto::xds::{DiscoveryRequest, DiscoveryResponse};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tracing::{error, info, warn};

pub use self::subscription::Subscription;
use crate::serve::RuleUpdates;
use crate::wording::describe_rules;

const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// Servers answer a refusal with the same version again, which without a pause would go on at full speed.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

pub struct Follower {
    pub subscription: Subscription,
    pub options: Options,
    pub updates: RuleUpdates,
}

impl Follower {
    /// Never ends. The rules stay in force while the server is away.
    pub async fn run(self) {
        let (this, mut last_error) = (Arc::new(self), String::new());
        let Subscription { server, first_pause, longest_pause, .. } = &this.subscription;
        let mut pause = *first_pause;
        loop {
            let began = Instant::now();
            let Err(error) = Arc::clone(&this).follow().await;
            if began.elapsed() > *longest_pause {
                (pause, last_error) = (*first_pause, String::new());
            }
            let error = format!("{error:#}");
            if error != last_error {
                warn!("No rules come from the xDS server at {server}; trying again: {error}");
            }
            sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
            (pause, last_error) = ((pause * 2).min(*longest_pause), error);
        }
    }

    /// A new stream claims no version: a restarted server may use an old number for new rules.
    async fn follow(self: Arc<Self>) -> Result<std::convert::Infallible> {
        let node = Some(self.subscription.node.clone());
        let mut request = DiscoveryRequest { node, type_url: TYPE_URL.into(), ..Default::default() };
        let (requests, mut queue) = mpsc::channel(1);
        requests.send(request.clone()).await?;
        let mut responses =
            self.subscription.open(futures_util::stream::poll_fn(move |it| queue.poll_recv(it))).await?;
        let mut refused: Option<(DiscoveryResponse, String)> = None;
        while let Some(response) = responses.message().await.map_err(describe)? {
            if response.type_url != TYPE_URL && !response.type_url.is_empty() {
                continue;
            }
            request.response_nonce.clone_from(&response.nonce);
            refused = match refused.filter(|(before, _)| before.resources == response.resources) {
                Some(again) => {
                    sleep(REFUSAL_PAUSE).await;
                    Some(again)
                }
                None => {
                    let (this, version) = (Arc::clone(&self), response.version_info.clone());
                    let apply = move || this.apply(&response).err().map(|reason| (response, reason));
                    let refused = tokio::task::spawn_blocking(apply).await?;
                    if refused.is_none() {
                        request.version_info = version;
                    }
                    refused
                }
            };
            let code = tonic::Code::InvalidArgument.into();
            request.error_detail =
                refused.as_ref().map(|(_, reason)| Status { code, message: reason.clone() });
            // If the stream has ended, the next read says why.
            let _ = requests.send(request.clone()).await;
        }
        bail!("it ended the stream")
    }

    fn apply(&self, response: &DiscoveryResponse) -> Result<(), String> {
        let version = &response.version_info;
        match resources::compile(&response.resources, self.options) {
            Ok(rules) => {
                let description = describe_rules(&rules);
                self.updates.apply(rules);
                info!(?version, "Rules loaded by xDS: {description}");
                Ok(())
            }
            Err(reason) => {
                self.updates.refuse();
                error!(?version, ?reason, "Refused the rules from xDS, so the running ones stay in force");
                Err(reason)
            }
        }
    }
}

fn describe(status: tonic::Status) -> anyhow::Error {
    let cause = std::error::Error::source(&status).and_then(|cause| anyhow::Chain::new(cause).last());
    anyhow!("{} ({})", status.message(), cause.map_or_else(|| status.code().to_string(), ToString::to_string))
}
