#![doc = include_str!("../README.md")]

mod body;
mod call;
mod client;
mod connect;
mod decision;
mod error;
mod hold;
mod layer;

pub use body::ResponseBody;
pub use call::{Call, Feedback};
pub use client::{Client, OnOutage};
pub use connect::Builder;
pub use decision::Decision;
pub use error::Error;
pub use hold::{Admission, Hold, Settled, Settlement};
pub use layer::{RateLimit, RateLimitLayer};
pub use quotaline_proto::v1::report_request::Outcome;
pub use quotaline_proto::v1::{CheckLimitResponse, GetQuotaResponse, LimitStatus, Priority, ReportResponse};
pub use tonic::transport::{Certificate, ClientTlsConfig, Identity};
