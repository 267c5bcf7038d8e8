//! A whole server: the limiter, its doors and their ports, from binding to shutdown.

use std::sync::Arc;

use anyhow::{Context, Result};
use prometheus::Registry;
use quotaline_engine::Engine;
use quotaline_policy::Rules;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::config::{Address, Listen, Settings, TlsFiles};
use crate::doors::{GrpcDoors, forward_auth, json, operations};
use crate::limiter::Limiter;
use crate::metrics::Metrics;
use crate::transport::{Handler, Listener, Routes, Workers};

pub struct Server {
    limiter: Arc<Limiter>,
    engine: Engine,
    metrics: Arc<Metrics>,
    listen: Listen,
    workers: Workers,
    /// The gRPC port first, and all others but the HTTP port, whose routes can still be added to.
    ports: Vec<(Listener, Arc<dyn Handler>)>,
    http: Listener,
    routes: Routes,
    wrap_doors: Wrapper,
    health: HealthReporter,
    ready: watch::Sender<bool>,
    draining: CancellationToken,
    tasks: JoinSet<()>,
    /// Cancelled when the last call has been answered.
    served: CancellationToken,
}

type Wrapper = Box<dyn Fn(Arc<dyn Handler>) -> Arc<dyn Handler> + Send + Sync>;

/// The names that gRPC health knows: the whole server, each service, and envoyproxy/ratelimit's name.
const HEALTH_NAMES: [&str; 4] = ["", GrpcDoors::SERVICES[0], GrpcDoors::SERVICES[1], "ratelimit"];

impl Server {
    /// Takes the ports, and accepts nothing until it is run. Needs a Tokio runtime.
    pub fn bind(settings: &Settings, rules: Rules, engine: Engine) -> Result<Self> {
        let Settings { listen, tls, .. } = settings;
        let metrics = Arc::new(Metrics::new(engine.clone())?);
        let limiter = Arc::new(Limiter::new(rules, engine.clone(), Arc::clone(&metrics)));
        let (health, draining) = (HealthReporter::new(), CancellationToken::new());
        let ready = watch::Sender::new(true);
        let grpc = Listener::bind("grpc", &listen.grpc, tls.grpc.as_ref(), listen)?;
        let mut routes = operations::routes(
            metrics.registry().clone(),
            engine.clone(),
            draining.clone(),
            ready.subscribe(),
        );
        json::add_routes(&mut routes, &limiter);
        forward_auth::add_route(&mut routes, &limiter);
        Ok(Self {
            ports: vec![(grpc, Arc::new(GrpcDoors::new(Arc::clone(&limiter), health.clone())?))],
            http: Listener::bind("http", &listen.http, tls.http.as_ref(), listen)?,
            routes,
            wrap_doors: Box::new(|doors| doors),
            listen: listen.clone(),
            workers: Workers::start(settings.thread_count())
                .context("cannot start the threads that serve calls")?,
            limiter,
            engine,
            metrics,
            health,
            ready,
            draining,
            tasks: JoinSet::new(),
            served: CancellationToken::new(),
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

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// While this is false, `/readyz` and gRPC health say that the server is not serving.
    pub fn readiness(&self) -> watch::Sender<bool> {
        self.ready.clone()
    }

    /// Starts a task that is told when the last call has been answered, and is then waited for.
    pub fn add_task<T: Future<Output = ()> + Send + 'static>(
        &mut self,
        task: impl FnOnce(CancellationToken) -> T,
    ) {
        self.tasks.spawn(task(self.served.child_token()));
    }

    /// Puts a handler in front of the gRPC port's.
    pub fn wrap_grpc<H: Handler>(&mut self, wrap: impl FnOnce(Arc<dyn Handler>) -> H) {
        let (_, handler) = &mut self.ports[0];
        *handler = Arc::new(wrap(Arc::clone(handler)));
    }

    /// Puts a handler in front of all that the gRPC and HTTP ports have when the server is run.
    pub fn wrap_doors(
        &mut self,
        wrap: impl Fn(Arc<dyn Handler>) -> Arc<dyn Handler> + Send + Sync + 'static,
    ) {
        self.wrap_doors = Box::new(wrap);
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
        let mut ready = self.ready.subscribe();
        report_readiness(&self.health, &mut ready).await;
        self.ports[0].1 = (self.wrap_doors)(Arc::clone(&self.ports[0].1));
        self.ports.push((self.http, (self.wrap_doors)(Arc::new(self.routes))));
        let (stop, mut listeners) = (CancellationToken::new(), JoinSet::new());
        for (listener, handler) in self.ports {
            let open = self.metrics.connections(listener.name());
            listeners.spawn(listener.serve(handler, self.workers.for_one_port(), open, stop.clone()));
        }

        let mut shutdown = std::pin::pin!(shutdown);
        loop {
            tokio::select! {
                () = &mut shutdown => break,
                _ = ready.changed() => report_readiness(&self.health, &mut ready).await,
            }
        }
        self.draining.cancel();
        report(&self.health, ServingStatus::NotServing).await;
        tokio::time::sleep(self.listen.drain_delay).await;
        stop.cancel();
        self.engine.stop_waiting();
        for name in HEALTH_NAMES {
            // This ends the Watch streams, which would hold their connections open for the whole grace.
            self.health.clear_service_status(name).await;
        }
        report(&self.health, ServingStatus::NotServing).await;
        listeners.join_all().await;
        self.served.cancel();
        tokio::join!(self.engine.shutdown(), self.tasks.join_all());
    }
}

async fn report_readiness(health: &HealthReporter, ready: &mut watch::Receiver<bool>) {
    let status = if *ready.borrow_and_update() { ServingStatus::Serving } else { ServingStatus::NotServing };
    report(health, status).await;
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}
