//! The admin port: each method of AdminService over gRPC and as JSON, behind one check of access.

use std::future::ready;
use std::sync::Arc;

use anyhow::Result;
use http::HeaderValue;
use http::header::WWW_AUTHENTICATE;
use prost::Name;
use quotaline_proto::DESCRIPTORS;
use quotaline_proto::v1::admin_service_server::SERVICE_NAME;
use tonic::{Code, Status};
use tonic_reflection::server::Builder;
use tower::ServiceExt;

use super::access::{Access, Caller};
use super::{Admin, console, counters, history, policies, usage};
use crate::config::Role;
use crate::transport::{Body, Handler, Reply, Request, Routes, grpc, json};

const GRPC_PREFIX: &str = "/quotaline.v1.AdminService/";
const JSON_PREFIX: &str = "/v1/admin/";

pub struct Port {
    admin: Arc<Admin>,
    access: Access,
    reflection: tonic::service::Routes,
    /// These need no token, so they must hold no data.
    pages: Routes,
}

#[derive(Clone, Copy)]
enum Form {
    Grpc,
    Json,
}

impl Port {
    pub(super) fn new(admin: Arc<Admin>, access: Access) -> Result<Self> {
        let builder = || {
            Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .with_service_name(SERVICE_NAME)
        };
        let reflection = tonic::service::Routes::new(builder().build_v1()?);
        let reflection = reflection.add_service(builder().build_v1alpha()?).prepare();
        Ok(Self { admin, access, reflection, pages: console::pages() })
    }

    fn call(&self, form: Form, name: &str, request: Request) -> Result<Reply, Status> {
        // A macro, since a function cannot yet ask that the future of an async closure be `Send`.
        macro_rules! serve {
            ($role:ident, $method:path) => {
                self.serve(form, Role::$role, request, |admin, caller, input| async move {
                    $method(&admin, caller, input).await
                })
            };
        }
        match name {
            "PutPolicy" => serve!(Admin, policies::put),
            "DeletePolicy" => serve!(Admin, policies::delete),
            "ResetCounter" => serve!(Admin, counters::reset),
            "SetUsage" => serve!(Admin, counters::set_usage),
            "ListPolicies" => serve!(Viewer, policies::list),
            "GetUsage" => serve!(Viewer, usage::get_usage),
            "ListTopKeys" => serve!(Viewer, usage::list_top_keys),
            "ListAudit" => serve!(Viewer, history::list_audit),
            "ListViolations" => serve!(Viewer, history::list_violations),
            "GetAccess" => serve!(Viewer, super::get_access),
            "GetActivity" => serve!(Viewer, console::get_activity),
            "ExplainCall" => serve!(Viewer, console::explain_call),
            "GetPolicyText" => serve!(Viewer, console::get_policy_text),
            _ => Err(Status::unimplemented("AdminService has no such method")),
        }
    }

    fn serve<In, Out, Answer>(
        &self,
        form: Form,
        role: Role,
        request: Request,
        method: fn(Arc<Admin>, Caller, In) -> Answer,
    ) -> Result<Reply, Status>
    where
        In: Name + Default + 'static,
        Out: Name + 'static,
        Answer: Future<Output = Result<Out, Status>> + Send + 'static,
    {
        let (admin, caller) = (Arc::clone(&self.admin), self.access.authorise(&request, role)?);
        // In a task of its own, so that a caller who hangs up leaves no change half made.
        let method = move |input, _| async move {
            let answer = tokio::spawn(method(admin, caller, input)).await;
            answer.unwrap_or_else(|_| Err(Status::internal("the call failed; see the server's log")))
        };
        Ok(match form {
            Form::Grpc => grpc::unary(request, method),
            Form::Json => json::unary(request, method),
        })
    }

    fn route(&self, form: Form, request: Request) -> Result<Reply, Status> {
        self.access.check_origin(&request)?;
        let uri = request.uri().clone();
        match (form, uri.path().strip_prefix(GRPC_PREFIX), uri.path().strip_prefix(JSON_PREFIX)) {
            (Form::Grpc, Some(name), _) | (Form::Json, _, Some(name)) => self.call(form, name, request),
            (Form::Json, ..) => Ok(self.pages.handle(request)),
            (Form::Grpc, ..) => {
                let response = self.reflection.clone().oneshot(request);
                Ok(Box::pin(async move {
                    let Ok(response) = response.await;
                    response.map(Body::Stream)
                }))
            }
        }
    }
}

impl Handler for Port {
    fn handle(&self, request: Request) -> Reply {
        let form = if grpc::refuse_other_protocols(&request).is_none() { Form::Grpc } else { Form::Json };
        self.route(form, request).unwrap_or_else(|status| {
            let is_unauthenticated = status.code() == Code::Unauthenticated;
            let mut response = match form {
                Form::Grpc => status.into_http(),
                Form::Json => json::failure(&status),
            };
            if is_unauthenticated {
                response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            Box::pin(ready(response))
        })
    }
}
