//! `--metrics`: the status page, `/metrics`, `/healthz` and `/readyz` over HTTP.

mod access;
mod families;
mod history;
mod page;
mod stored;
mod subject;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use futures_util::future::join_all;
use parking_lot::Mutex;
use rowtide_pipeline::{Error, Result};
use tokio::net::TcpListener;
use tokio::time::{MissedTickBehavior, interval};

use self::access::Access;
pub use self::subject::Subject;
use crate::config::ListenAddress;

const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";

/// What the server shows: a subject for each pipeline of the process.
pub struct Monitor {
    subjects: Mutex<Vec<Arc<Subject>>>,
    access: Mutex<Access>,
    /// Why the last reload was refused, if it was.
    refused_reload: Mutex<Option<Error>>,
}

impl Monitor {
    /// Serves until the process ends. It starts before any server has answered, so that it can say so.
    pub async fn serve(ListenAddress(address): ListenAddress, token: Option<String>) -> Result<Arc<Self>> {
        let refusal =
            |why| Error::usage(format!("cannot serve metrics on {address}: {why}"), "Give --metrics a free port");
        let listener = TcpListener::bind(address).await.map_err(refusal)?;
        let address = listener.local_addr().map_err(refusal)?;
        tracing::info!("serving metrics on http://{address}/metrics and the status page on http://{address}/");
        let access = Mutex::new(Access { is_on_loopback: address.ip().is_loopback(), token });
        let monitor = Arc::new(Self { subjects: Mutex::default(), access, refused_reload: Mutex::default() });
        let routes = Router::new()
            // It answers only if the runtime's workers still take tasks.
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(metrics))
            .merge(page::routes())
            .fallback((StatusCode::NOT_FOUND, "try /, /metrics, /healthz or /readyz\n"));
        tokio::spawn(axum::serve(listener, routes.with_state(monitor.clone())).into_future());
        tokio::spawn(monitor.clone().keep_sampling());
        Ok(monitor)
    }

    /// The pipeline's subject, which is shown from now on.
    pub fn subject(&self, pipeline: &str) -> Arc<Subject> {
        let mut subjects = self.subjects.lock();
        subjects.iter().find(|subject| subject.pipeline == pipeline).cloned().unwrap_or_else(|| {
            subjects.push(Arc::new(Subject::new(pipeline)));
            subjects[subjects.len() - 1].clone()
        })
    }

    pub fn remove(&self, pipeline: &str) {
        self.subjects.lock().retain(|subject| subject.pipeline != pipeline);
    }

    /// A reload that succeeds brings the token.
    pub fn note_reload(&self, outcome: Result<Option<String>>) {
        *self.refused_reload.lock() = outcome.map(|token| self.access.lock().token = token).err();
    }

    /// All subjects, after reading their state unless that has just been done.
    async fn refreshed(&self) -> Vec<Arc<Subject>> {
        let subjects = self.subjects.lock().clone();
        join_all(subjects.iter().map(|subject| subject.refresh())).await;
        subjects
    }

    async fn keep_sampling(self: Arc<Self>) {
        let mut ticks = interval(history::STEP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.refreshed().await.iter().for_each(|subject| subject.sample());
        }
    }
}

async fn readiness(State(monitor): State<Arc<Monitor>>) -> (StatusCode, String) {
    let subjects = monitor.refreshed().await;
    let named = |subject: &Arc<Subject>| {
        let why = subject.obstacle()?;
        Some(if subjects.len() > 1 { format!("{}: {why}\n", subject.pipeline) } else { format!("{why}\n") })
    };
    let obstacles: String =
        if subjects.is_empty() { "starting\n".into() } else { subjects.iter().filter_map(named).collect() };
    if obstacles.is_empty() { (StatusCode::OK, "ready\n".into()) } else { (StatusCode::SERVICE_UNAVAILABLE, obstacles) }
}

async fn metrics(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, METRICS)], families::encode(&monitor.refreshed().await))
}
