//! The yardstick: tonic as it comes, allowing every call with the shortest reply.

use std::net::Ipv4Addr;

use quotaline_proto::rls::rate_limit_response::Code;
use quotaline_proto::rls::rate_limit_service_server::{RateLimitService, RateLimitServiceServer};
use quotaline_proto::rls::{RateLimitRequest, RateLimitResponse};
use quotaline_proto::v1;
use quotaline_proto::v1::rate_limiter_service_server::{RateLimiterService, RateLimiterServiceServer};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

type Reply<T> = Result<Response<T>, Status>;

struct AllowAll;

#[tonic::async_trait]
impl RateLimitService for AllowAll {
    async fn should_rate_limit(&self, _: Request<RateLimitRequest>) -> Reply<RateLimitResponse> {
        Ok(Response::new(RateLimitResponse { overall_code: Code::Ok.into(), ..Default::default() }))
    }
}

#[tonic::async_trait]
impl RateLimiterService for AllowAll {
    async fn check_limit(&self, _: Request<v1::CheckLimitRequest>) -> Reply<v1::CheckLimitResponse> {
        Ok(Response::new(v1::CheckLimitResponse { allowed: Some(true), ..Default::default() }))
    }

    async fn settle(&self, _: Request<v1::SettleRequest>) -> Reply<v1::SettleResponse> {
        Err(Status::unimplemented("only decisions are measured"))
    }

    async fn report(&self, _: Request<v1::ReportRequest>) -> Reply<v1::ReportResponse> {
        Err(Status::unimplemented("only decisions are measured"))
    }

    async fn batch_check_limit(
        &self,
        _: Request<v1::BatchCheckLimitRequest>,
    ) -> Reply<v1::BatchCheckLimitResponse> {
        Err(Status::unimplemented("batches are measured against single calls"))
    }

    async fn get_quota(&self, _: Request<v1::GetQuotaRequest>) -> Reply<v1::GetQuotaResponse> {
        Err(Status::unimplemented("the baseline keeps no counters"))
    }
}

// On one core this scheduler is much the quicker, and the yardstick should be tonic at its best.
#[tokio::main(flavor = "current_thread")]
pub async fn serve(port: u16) -> anyhow::Result<()> {
    let server = Server::builder()
        .add_service(RateLimitServiceServer::new(AllowAll))
        .add_service(RateLimiterServiceServer::new(AllowAll));
    Ok(server.serve((Ipv4Addr::LOCALHOST, port).into()).await?)
}
