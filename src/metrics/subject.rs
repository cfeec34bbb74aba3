//! One pipeline, as the server shows it.

use std::sync::Arc;

use parking_lot::Mutex;
use rowtide_pipeline::{Engine, Error};

use super::history::History;
use super::stored::StoredFigures;

pub struct Subject {
    pub(super) pipeline: String,
    /// Set once the source has answered.
    engine: Mutex<Option<Arc<Engine>>>,
    /// Why it has ended, while other pipelines of the process go on.
    pub(super) failure: Mutex<Option<Error>>,
    stored: Mutex<Arc<StoredFigures>>,
    /// Held while the state is read, so that many requests lead to one reading.
    reading: tokio::sync::Mutex<()>,
    pub(super) history: Mutex<History>,
}

impl Subject {
    pub(super) fn new(pipeline: &str) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            engine: Mutex::default(),
            failure: Mutex::default(),
            stored: Mutex::default(),
            reading: tokio::sync::Mutex::default(),
            history: Mutex::default(),
        }
    }

    pub fn show(&self, engine: &Arc<Engine>) {
        *self.engine.lock() = Some(engine.clone());
        *self.failure.lock() = None;
    }

    pub fn note_failure(&self, error: &Error) {
        *self.failure.lock() = Some(error.clone());
    }

    pub(super) fn engine(&self) -> Option<Arc<Engine>> {
        self.engine.lock().clone()
    }

    pub(super) fn stored(&self) -> Arc<StoredFigures> {
        self.stored.lock().clone()
    }

    pub(super) async fn refresh(&self) {
        let _reading = self.reading.lock().await;
        if let Some(engine) = self.engine().filter(|_| !self.stored().is_fresh()) {
            let figures = self.stored().read_again(&engine).await;
            *self.stored.lock() = Arc::new(figures);
        }
    }

    pub(super) fn sample(&self) {
        if let Some(engine) = self.engine() {
            self.history.lock().add(&engine, &self.stored());
        }
    }

    /// Why rows may not be moving.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        let stored = self.stored();
        match self.engine() {
            _ if self.failure.lock().is_some() => Some("it has ended; see the log"),
            Some(engine) if engine.is_waiting_for_a_server() || !stored.is_current => Some("waiting for a server"),
            Some(_) if stored.tables.iter().any(|table| table.stopped) => {
                Some("a table is stopped; see `rowtide status`")
            }
            Some(_) if !stored.tables.is_empty() => None,
            _ => Some("starting"),
        }
    }
}
