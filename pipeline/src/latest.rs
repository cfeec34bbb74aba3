//! One reading shared by all tables, taken again only when somebody needs a newer one.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::error::Result;

pub(crate) struct Reading<T> {
    pub value: T,
    /// Whatever happened before this shows in `value`.
    pub begun: Instant,
    pub took: Duration,
}

impl<T> Reading<T> {
    /// No older than `age`, or than fifty times what it cost if that is more.
    pub fn is_recent(&self, age: Duration) -> bool {
        const LONGEST: Duration = Duration::from_secs(30);
        self.begun.elapsed() < age.max(LONGEST.min(self.took * 50))
    }
}

pub(crate) struct Latest<T>(Mutex<Option<Arc<Reading<T>>>>);

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Latest<T> {
    /// A reading begun at `not_before` or later. `take` gets the one before it.
    pub async fn since<F>(
        &self,
        not_before: Instant,
        take: impl FnOnce(Option<Arc<Reading<T>>>) -> F,
    ) -> Result<Arc<Reading<T>>>
    where
        F: Future<Output = Result<T>>,
    {
        self.unless(|reading| reading.begun >= not_before, take).await
    }

    /// A reading that [`is_recent`](Reading::is_recent).
    pub async fn recent<F>(
        &self,
        age: Duration,
        take: impl FnOnce(Option<Arc<Reading<T>>>) -> F,
    ) -> Result<Arc<Reading<T>>>
    where
        F: Future<Output = Result<T>>,
    {
        self.unless(|reading| reading.is_recent(age), take).await
    }

    /// The last reading if that will do, and else a new one.
    pub async fn unless<F>(
        &self,
        will_do: impl FnOnce(&Reading<T>) -> bool,
        take: impl FnOnce(Option<Arc<Reading<T>>>) -> F,
    ) -> Result<Arc<Reading<T>>>
    where
        F: Future<Output = Result<T>>,
    {
        let mut latest = self.0.lock().await;
        if let Some(reading) = latest.as_ref().filter(|reading| will_do(reading)) {
            return Ok(reading.clone());
        }
        let begun = Instant::now();
        let value = take(latest.clone()).await?;
        Ok(latest.insert(Arc::new(Reading { value, begun, took: begun.elapsed() })).clone())
    }
}
