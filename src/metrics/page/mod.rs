//! The status page: files that are built in, and the JSON that they fetch. Its keys are no interface.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use rowtide_pipeline::{Engine, Error, Parked, Role};
use rowtide_schemas::TableName;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::history::{STEP, Series};
use super::stored::{StoredFigures, TableFigures};
use super::{Monitor, Subject};
use crate::standing::{GroupReport, TableStatus};
use crate::terminal::Time;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// What stands for a text that may quote data.
const HIDDEN: &str = "";
const PARKED_ROWS_SHOWN: usize = 20;
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

pub(super) fn routes() -> Router<Arc<Monitor>> {
    let file = |kind: &'static str, text: &'static str| get(([(CONTENT_TYPE, kind)], text));
    let script = |text| file("text/javascript; charset=utf-8", text);
    let with_headers = async |response: Response| {
        let headers = [
            (CONTENT_SECURITY_POLICY, POLICY),
            (X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (REFERRER_POLICY, "no-referrer"),
            (CACHE_CONTROL, "no-store"),
        ];
        (headers, response).into_response()
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("index.html")))
        .route("/page.css", file("text/css; charset=utf-8", include_str!("page.css")))
        .route("/page.js", script(include_str!("page.js")))
        .route("/format.js", script(include_str!("format.js")))
        .route("/problems.js", script(include_str!("problems.js")))
        .route("/tables.js", script(include_str!("tables.js")))
        .route("/status.json", get(overview))
        .route("/table.json", get(detail))
        .layer(map_response(with_headers))
}

#[derive(Serialize)]
struct Overview {
    /// Whether keys and reasons are shown.
    trusted: bool,
    takes_token: bool,
    step_seconds: u64,
    refused_reload: Option<String>,
    pipelines: Vec<PipelineView>,
}

#[derive(Default, Serialize)]
struct PipelineView {
    name: String,
    /// `None` until the source has answered.
    source: Option<String>,
    failure: Option<String>,
    state_answers: bool,
    outage: Option<String>,
    /// Whether a table waits for a lock, which explains that.
    sees_lock: bool,
    paused: bool,
    throttle_level: u32,
    max_rows_per_second: Option<u32>,
    max_bytes_per_second: Option<u64>,
    processes: Vec<ProcessView>,
    retained_wal_bytes: Option<u64>,
    max_retained_wal_bytes: u64,
    groups: Vec<GroupReport>,
    history: Series,
    tables: Vec<TableView>,
}

#[derive(Serialize)]
struct ProcessView {
    role: Role,
    tables: usize,
    backing_off: Option<String>,
}

#[derive(Serialize)]
struct TableView {
    #[serde(flatten)]
    status: TableStatus,
    rate: Option<f32>,
    seconds_left: Option<f64>,
    open_transaction_seconds: Option<f64>,
}

async fn overview(State(monitor): State<Arc<Monitor>>, headers: HeaderMap) -> Json<Overview> {
    let subjects = monitor.refreshed().await;
    let trusted = monitor.access.lock().trusts(&headers);
    let shown = |error: Error| if trusted { error.to_string() } else { HIDDEN.into() };
    let view = |subject: &Arc<Subject>| {
        let unstarted = PipelineView {
            name: subject.pipeline.clone(),
            failure: subject.failure.lock().clone().map(shown),
            ..PipelineView::default()
        };
        let Some(engine) = subject.engine() else { return unstarted };
        let stored = subject.stored();
        let process = |worker: &rowtide_pipeline::WorkerInfo| ProcessView {
            role: worker.role,
            tables: stored.tables.iter().filter(|table| table.holder.as_ref() == Some(&worker.id)).count(),
            backing_off: worker.backing_off.clone(),
        };
        let group = |(name, status): &(String, _)| Some(GroupReport::of(name.clone(), status, stored.now()?));
        let tables = stored.tables.iter().map(|table| table_view(subject, &engine, &stored, table, trusted)).collect();
        PipelineView {
            source: Some(engine.info.product.clone()),
            state_answers: stored.is_current,
            outage: engine.outage().map(shown),
            sees_lock: stored
                .tables
                .iter()
                .any(|table| engine.board.wait_of(&table.name).is_some_and(|wait| wait.is_locked)),
            paused: stored.pipeline.paused,
            throttle_level: engine.backing_off().map_or(0, |(level, _)| level),
            max_rows_per_second: engine.settings.load.max_rows_per_second,
            max_bytes_per_second: engine.settings.load.max_bytes_per_second,
            processes: stored.processes.iter().map(process).collect(),
            retained_wal_bytes: stored.retained_wal,
            max_retained_wal_bytes: engine.settings.max_retained_wal,
            groups: stored.groups.iter().filter_map(group).collect(),
            history: subject.history.lock().total.clone(),
            tables,
            ..unstarted
        }
    };
    Json(Overview {
        trusted,
        takes_token: monitor.access.lock().token.is_some(),
        step_seconds: STEP.as_secs(),
        refused_reload: monitor.refused_reload.lock().clone().map(shown),
        pipelines: subjects.iter().map(view).collect(),
    })
}

fn table_view(
    subject: &Subject,
    engine: &Engine,
    stored: &StoredFigures,
    table: &TableFigures,
    trusted: bool,
) -> TableView {
    let age = |time: Option<_>| Some(stored.age_of(time?)?.as_secs_f64());
    let mut status = TableStatus {
        lag_seconds: stored.lag(engine, table).map(|lag| lag.as_secs_f64()),
        deletes_age_seconds: age(table.deletes_checked_at),
        unstamped_age_seconds: age(table.unstamped_checked_at),
        ..table.status.clone()
    };
    // The state cannot tell that while it is the target that does not answer.
    if let Some(wait) = engine.board.wait_of(&table.name) {
        status.set_wait(wait);
    }
    for text in [&mut status.last_error, &mut status.waiting_for].into_iter().flatten().filter(|_| !trusted) {
        *text = HIDDEN.into();
    }
    let history = subject.history.lock();
    TableView {
        rate: history.series(&table.name).and_then(|series| series.rate.back().copied()),
        seconds_left: status.backfill.and_then(|own| history.seconds_left(&table.name, own.copied, own.expected)),
        open_transaction_seconds: age(status.oldest_open_transaction.map(|since| since.0)),
        status,
    }
}

#[derive(Deserialize)]
struct Wanted {
    pipeline: String,
    table: String,
}

#[derive(Serialize)]
struct Detail {
    history: Series,
    /// `None` if they may not be shown, or the state does not answer.
    parked: Option<Vec<ParkedView>>,
}

#[derive(Serialize)]
struct ParkedView {
    key: String,
    column: Option<String>,
    reason: String,
    waits: bool,
    first_seen: Time,
}

async fn detail(
    State(monitor): State<Arc<Monitor>>,
    Query(wanted): Query<Wanted>,
    headers: HeaderMap,
) -> Result<Json<Detail>, StatusCode> {
    let subject = monitor.subjects.lock().iter().find(|subject| subject.pipeline == wanted.pipeline).cloned();
    let (subject, name) = subject.zip(TableName::parse(&wanted.table)).ok_or(StatusCode::NOT_FOUND)?;
    let engine = subject.engine().filter(|_| subject.stored().tables.iter().any(|table| table.name == name));
    let engine = engine.ok_or(StatusCode::NOT_FOUND)?;
    let mut parked = None;
    if monitor.access.lock().trusts(&headers) {
        let rows =
            timeout(ANSWER_WITHIN, engine.servers.store.parked(&name, Parked::All, None, PARKED_ROWS_SHOWN)).await;
        let view = |row: rowtide_pipeline::ParkedRow| ParkedView {
            key: row.rejection.key.to_string(),
            column: row.rejection.column,
            reason: row.rejection.reason,
            waits: row.rejection.waits,
            first_seen: Time(row.first_seen),
        };
        parked = rows.ok().and_then(Result::ok).map(|rows| rows.into_iter().map(view).collect());
    }
    let history = subject.history.lock().series(&name).cloned().unwrap_or_default();
    Ok(Json(Detail { history, parked }))
}
