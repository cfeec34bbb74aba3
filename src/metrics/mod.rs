//! `--metrics`: `/metrics`, `/healthz` and `/readyz` over HTTP.

mod families;
mod stored;

use std::sync::{Arc, OnceLock};

use rowtide_pipeline::{Engine, Error, Result};
use tiny_http::{Header, Response, Server};
use tokio::runtime::Handle;

use crate::config::ListenAddress;
use stored::StoredFigures;

const METRICS: &str = "text/plain; version=0.0.4; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";

/// Set once the source has answered. The server starts before that, so that it can say so.
pub type Subject = Arc<OnceLock<Arc<Engine>>>;

/// Serves until the process ends.
pub fn serve(ListenAddress(address): ListenAddress, pipeline: &str) -> Result<Subject> {
    let server = Server::http(address).map_err(|why| {
        Error::usage(format!("cannot serve metrics on {address}: {why}"), "Give --metrics a free port")
    })?;
    tracing::info!("serving metrics on http://{}/metrics", server.server_addr());
    let (subject, runtime, pipeline) = (Subject::default(), Handle::current(), pipeline.to_owned());
    let engine = subject.clone();
    std::thread::spawn(move || {
        let mut stored = StoredFigures::default();
        for request in server.incoming_requests() {
            let engine = engine.get().map(|engine| &**engine);
            let mut refresh = || engine.into_iter().for_each(|engine| runtime.block_on(stored.refresh(engine)));
            let (status, content_type, body) = match request.url().split('?').next().unwrap_or_default() {
                // It answers only if the runtime's workers still take tasks.
                "/healthz" => runtime.block_on(runtime.spawn(async { (200, PLAIN, "ok\n".to_owned()) })).unwrap_or((
                    503,
                    PLAIN,
                    "stopping\n".into(),
                )),
                "/readyz" => {
                    refresh();
                    obstacle(engine, &stored)
                        .map_or((200, PLAIN, "ready\n".into()), |why| (503, PLAIN, format!("{why}\n")))
                }
                "/metrics" => {
                    refresh();
                    (200, METRICS, families::encode(&pipeline, engine, &stored, obstacle(engine, &stored).is_none()))
                }
                _ => (404, PLAIN, "try /metrics, /healthz or /readyz\n".into()),
            };
            let headers = Header::from_bytes("Content-Type", content_type).into_iter();
            request
                .respond(headers.fold(Response::from_string(body).with_status_code(status), Response::with_header))
                .ok();
        }
    });
    Ok(subject)
}

/// Why rows may not be moving.
fn obstacle(engine: Option<&Engine>, stored: &StoredFigures) -> Option<&'static str> {
    match engine {
        Some(engine) if engine.is_waiting_for_a_server() || !stored.is_current => Some("waiting for a server"),
        Some(_) if stored.tables.iter().any(|table| table.stopped) => Some("a table is stopped; see `rowtide status`"),
        Some(_) if !stored.tables.is_empty() => None,
        _ => Some("starting"),
    }
}
