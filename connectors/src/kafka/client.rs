//! What every client shares: its log, and the reason why it cannot connect.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::KafkaError;
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::types::RDKafkaErrorCode as Code;
use rdkafka::{ClientConfig, ClientContext, Message};
use rowtide_pipeline::{Error, Result};

use super::continuity::Offsets;
use super::errors::{classify, code_of};
use super::threads;
use crate::Address;

/// How long one request may take.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to poll after a failure. The context hears the reason only then, and after all queued log lines.
pub(super) const HEARING: Duration = Duration::from_millis(200);

/// A call that cannot connect only times out. The driver reports the reason to this context instead.
#[derive(Clone)]
pub(super) struct Context {
    address: Address,
    cause: Arc<Mutex<Option<(Code, String)>>>,
    acknowledged: Arc<Mutex<Acknowledged>>,
}

/// What the broker has answered for a producer's messages.
#[derive(Default)]
pub(super) struct Acknowledged {
    pub messages: usize,
    pub offsets: Offsets,
}

impl Context {
    pub fn new(address: &Address) -> Self {
        Self { address: address.clone(), cause: Arc::default(), acknowledged: Arc::default() }
    }

    pub fn create<Client: FromClientConfigAndContext<Self>>(&self, config: &ClientConfig) -> Result<Client> {
        config
            .create_with_context(self.clone())
            .map_err(|why| Error::usage(format!("{}: {why}", self.address), "Check the URL's parameters"))
    }

    pub fn failure(&self, error: &KafkaError) -> Error {
        match self.cause.lock().take() {
            Some((code, words)) => classify(&self.address, code, &words),
            None => classify(&self.address, code_of(error), error),
        }
    }

    /// Once a call has succeeded, an earlier reason explains no later failure.
    pub fn forget_cause(&self) {
        *self.cause.lock() = None;
    }

    pub fn failure_of(&self, code: Code) -> Error {
        self.failure(&KafkaError::Global(code))
    }

    /// Since the last call.
    pub fn take_acknowledged(&self) -> Acknowledged {
        std::mem::take(&mut self.acknowledged.lock())
    }
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, message, "librdkafka");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, reason, "librdkafka");
        if matches!(code_of(&error), Code::Authentication | Code::SSL) {
            *self.cause.lock() = Some((code_of(&error), reason.to_owned()));
        }
    }
}

impl ConsumerContext for Context {}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, delivery: &DeliveryResult<'_>, (): ()) {
        match delivery {
            Err((error, _)) => _ = self.cause.lock().get_or_insert_with(|| (code_of(error), error.to_string())),
            Ok(message) => {
                let mut acknowledged = self.acknowledged.lock();
                acknowledged.messages += 1;
                // The answer to a message that was sent twice may name no offset.
                if let offset @ 0.. = message.offset() {
                    let span = acknowledged.offsets.entry(message.partition()).or_insert(offset..offset);
                    *span = span.start.min(offset)..span.end.max(offset + 1);
                }
            }
        }
    }
}

/// A client that is dropped on a thread of its own, because closing it blocks.
pub(super) struct Detached<Client: Send + Sync + 'static>(Option<Arc<Client>>);

impl<Client: Send + Sync> Detached<Client> {
    pub fn new(client: Client) -> Self {
        Self(Some(Arc::new(client)))
    }

    /// For calls that do not block.
    pub fn get(&self) -> &Client {
        self.0.as_ref().expect("it is taken only when dropped")
    }

    /// Runs a blocking call.
    pub async fn call<T: Send + 'static>(&self, call: impl FnOnce(&Client) -> Result<T> + Send + 'static) -> Result<T> {
        let client = self.0.clone().ok_or_else(Error::interrupted)?;
        crate::blocking(move || call(&client)).await?
    }
}

impl<Client: Send + Sync> Drop for Detached<Client> {
    fn drop(&mut self) {
        let client = self.0.take();
        threads::spawn(move || drop(client));
    }
}
