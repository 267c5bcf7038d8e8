//! The gRPC port: our methods straight on hyper, and health and reflection through tonic.

use std::future::ready;
use std::sync::Arc;

use anyhow::Result;
use quotaline_proto::DESCRIPTORS;
use tonic::service::Routes;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};
use tonic_reflection::server::Builder;
use tower::ServiceExt;

use super::{check, envoy, pacing};
use crate::limiter::{Door, Limiter};
use crate::transport::{Body, Handler, Reply, Request, grpc};

pub struct GrpcDoors {
    limiter: Arc<Limiter>,
    others: Routes,
}

impl GrpcDoors {
    /// The services of ours that the port has.
    pub const SERVICES: [&str; 2] = [
        quotaline_proto::v1::rate_limiter_service_server::SERVICE_NAME,
        quotaline_proto::rls::rate_limit_service_server::SERVICE_NAME,
    ];

    pub fn new(limiter: Arc<Limiter>, health: HealthReporter) -> Result<Self> {
        let reflection = || {
            let builder = Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
            let served = Self::SERVICES.into_iter().chain([tonic_health::pb::health_server::SERVICE_NAME]);
            served.fold(builder, Builder::with_service_name)
        };
        let others = Routes::new(HealthServer::new(HealthService::from_health_reporter(health)))
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        Ok(Self { limiter, others: others.prepare() })
    }
}

impl Handler for GrpcDoors {
    fn handle(&self, request: Request) -> Reply {
        // A macro, since a function cannot yet ask that the future of an async closure be `Send`.
        macro_rules! serve {
            ($door:expr, $method:path) => {{
                let snapshot = self.limiter.snapshot();
                grpc::unary(request, move |input, timing| async move {
                    let output = $method(&snapshot, input, timing).await;
                    snapshot.metrics().time_request($door, timing);
                    output
                })
            }};
        }
        if let Some(refusal) = grpc::refuse_other_protocols(&request) {
            return Box::pin(ready(refusal));
        }
        match request.uri().path() {
            envoy::PATH => {
                serve!(Door::Envoy, envoy::should_rate_limit)
            }
            "/quotaline.v1.RateLimiterService/CheckLimit" => {
                let snapshot = self.limiter.snapshot();
                grpc::unary(request, move |input, timing| check::check_limit(snapshot, input, timing))
            }
            "/quotaline.v1.RateLimiterService/BatchCheckLimit" => {
                serve!(Door::Batch, check::batch_check_limit)
            }
            "/quotaline.v1.RateLimiterService/GetQuota" => serve!(Door::Quota, check::get_quota),
            "/quotaline.v1.RateLimiterService/Settle" => serve!(Door::Settle, pacing::settle),
            "/quotaline.v1.RateLimiterService/Report" => serve!(Door::Report, pacing::report),
            _ => {
                let response = self.others.clone().oneshot(request);
                Box::pin(async move {
                    let Ok(response) = response.await;
                    response.map(Body::Stream)
                })
            }
        }
    }
}
