//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use tidegate_cluster::{ControllerClient, ReplicaManager};
use tidegate_node::MetricsExporter;
use tokio::net::TcpListener;

use super::metrics_port;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Health {
    controller: Arc<ControllerClient>,
    replicas: Arc<ReplicaManager>,
    exporter: Arc<MetricsExporter>,
    is_serving: AtomicBool,
    /// It is never cleared. Otherwise one slow partition would take the whole broker out of its
    /// Kubernetes Service.
    has_caught_up: AtomicBool,
    /// Held during a scrape, so that concurrent scrapes run one at a time and cannot occupy every
    /// thread.
    scraping: tokio::sync::Mutex<()>,
}

impl Health {
    pub fn serve(
        port: TcpListener,
        controller: Arc<ControllerClient>,
        replicas: Arc<ReplicaManager>,
        exporter: Arc<MetricsExporter>,
    ) -> Arc<Self> {
        let (is_serving, has_caught_up, scraping) = Default::default();
        let health =
            Arc::new(Self { controller, replicas, exporter, is_serving, has_caught_up, scraping });
        let routes = axum::Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .with_state(health.clone());
        tokio::spawn(metrics_port::serve(port, routes));
        health
    }

    pub fn set_serving(&self, is_serving: bool) {
        self.is_serving.store(is_serving, Ordering::Relaxed);
    }
}

async fn readiness(State(health): State<Arc<Health>>) -> impl IntoResponse {
    if !health.is_serving.load(Ordering::Relaxed) {
        return (StatusCode::SERVICE_UNAVAILABLE, "starting or stopping\n");
    }
    if !health.controller.has_quorum() {
        return (StatusCode::SERVICE_UNAVAILABLE, "the metadata quorum is lost\n");
    }
    if !health.has_caught_up.load(Ordering::Relaxed) && !health.replicas.has_caught_up() {
        return (StatusCode::SERVICE_UNAVAILABLE, "catching up with the leaders\n");
    }
    health.has_caught_up.store(true, Ordering::Relaxed);
    (StatusCode::OK, "ok\n")
}

async fn metrics(State(health): State<Arc<Health>>) -> impl IntoResponse {
    let _one_at_a_time = health.scraping.lock().await;
    ([(CONTENT_TYPE, OPEN_METRICS)], health.exporter.render().await)
}
