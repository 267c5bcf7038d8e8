//! A whole server: the limiter, its doors and their ports, from binding to shutdown.

use std::sync::Arc;

use anyhow::Result;
use prometheus::Registry;
use quotaline_engine::Engine;
use quotaline_policy::Rules;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::config::{Address, Listen, Settings, TlsFiles};
use crate::doors::{GrpcDoors, operations};
use crate::limiter::Limiter;
use crate::metrics::Metrics;
use crate::transport::{Handler, Listener, Routes};

pub struct Server {
    limiter: Arc<Limiter>,
    engine: Engine,
    metrics: Arc<Metrics>,
    listen: Listen,
    /// All but the HTTP port, whose routes can still be added to.
    ports: Vec<(Listener, Arc<dyn Handler>)>,
    http: Listener,
    routes: Routes,
    health: HealthReporter,
    draining: CancellationToken,
}

/// The names that gRPC health knows: the whole server, each service, and envoyproxy/ratelimit's name.
const HEALTH_NAMES: [&str; 4] = ["", GrpcDoors::SERVICES[0], GrpcDoors::SERVICES[1], "ratelimit"];

impl Server {
    /// Takes the ports, and accepts nothing until it is run. Needs a Tokio runtime.
    pub fn bind(settings: &Settings, rules: Rules, engine: Engine) -> Result<Self> {
        let Settings { listen, tls, .. } = settings;
        let metrics = Arc::new(Metrics::new(engine.clone())?);
        let limiter = Arc::new(Limiter::new(rules, engine.clone(), Arc::clone(&metrics)));
        let (health, draining) = (HealthReporter::new(), CancellationToken::new());
        let grpc = Listener::bind("grpc", &listen.grpc, tls.grpc.as_ref(), listen)?;
        Ok(Self {
            ports: vec![(grpc, Arc::new(GrpcDoors::new(Arc::clone(&limiter), health.clone())?))],
            http: Listener::bind("http", &listen.http, tls.http.as_ref(), listen)?,
            routes: operations::routes(metrics.registry().clone(), draining.clone()),
            listen: listen.clone(),
            limiter,
            engine,
            metrics,
            health,
            draining,
        })
    }

    pub fn limiter(&self) -> &Arc<Limiter> {
        &self.limiter
    }

    /// What `/metrics` shows.
    pub fn registry(&self) -> &Registry {
        self.metrics.registry()
    }

    /// Cancelled when readiness drops.
    pub fn draining(&self) -> CancellationToken {
        self.draining.child_token()
    }

    /// Adds a path to the HTTP port.
    pub fn add_route(&mut self, path: &str, handler: impl Handler) {
        self.routes.add(path, handler);
    }

    /// Takes a further port, which starts and stops with the others.
    pub fn add_port(
        &mut self,
        name: &'static str,
        address: &Address,
        tls: Option<&TlsFiles>,
        handler: impl Handler,
    ) -> Result<()> {
        self.ports.push((Listener::bind(name, address, tls, &self.listen)?, Arc::new(handler)));
        Ok(())
    }

    /// Serves until `shutdown` ends. Then readiness drops, callers are told to go away after the drain
    /// delay, calls in flight finish, and leases go back.
    pub async fn run(mut self, shutdown: impl Future<Output = ()>) {
        report(&self.health, ServingStatus::Serving).await;
        self.ports.push((self.http, Arc::new(self.routes)));
        let (stop, mut listeners) = (CancellationToken::new(), JoinSet::new());
        for (listener, handler) in self.ports {
            let open = self.metrics.connections(listener.name());
            listeners.spawn(listener.serve(handler, open, stop.clone()));
        }

        shutdown.await;
        self.draining.cancel();
        report(&self.health, ServingStatus::NotServing).await;
        tokio::time::sleep(self.listen.drain_delay).await;
        stop.cancel();
        for name in HEALTH_NAMES {
            // This ends the Watch streams, which would hold their connections open for the whole grace.
            self.health.clear_service_status(name).await;
        }
        report(&self.health, ServingStatus::NotServing).await;
        listeners.join_all().await;
        self.engine.shutdown().await;
    }
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}
