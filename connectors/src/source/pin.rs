//! What is known of a source holds for one connection: the next may reach another server, or the same in another role.
//!
//! So every new connection must answer as the described server did. A pooler can change the server behind a
//! connection, and a role can change under one, so the clock, the samples and the catalog are checked too.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rowtide_pipeline::{Class, Error, Result};
use tokio::time::Instant;

use super::{Described, SourceFlavor};
use crate::Address;
use crate::sql::{Connection, Context, Driver, Facts, History, Pool, Session};

/// How often the whole description is read again while samples are taken.
const DESCRIBE_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Pin {
    flavor: &'static dyn SourceFlavor,
    known: Mutex<Option<Known>>,
    describing: tokio::sync::Mutex<()>,
}

struct Known {
    described: Arc<Described>,
    /// The answer to [`SourceFlavor::identity_and_role`].
    identity_and_role: String,
    /// When the description was last found true. `None` after a new connection.
    confirmed: Option<Instant>,
    /// Set for good once the server has answered otherwise.
    change: Option<Error>,
}

impl Pin {
    pub fn new(flavor: &'static dyn SourceFlavor) -> Arc<Self> {
        Arc::new(Self { flavor, known: Mutex::default(), describing: tokio::sync::Mutex::default() })
    }

    /// `driver`, refusing connections to any other server than the pinned one.
    pub fn guard(self: &Arc<Self>, driver: Arc<dyn Driver>) -> Arc<dyn Driver> {
        Arc::new(Guarded { driver, pin: self.clone() })
    }

    pub fn has_changed(&self) -> bool {
        self.known.lock().as_ref().is_some_and(|known| known.change.is_some())
    }

    pub fn forget(&self) {
        *self.known.lock() = None;
    }

    /// Pins the server that `pool` reaches, unless one is pinned.
    pub async fn described(&self, pool: &Pool) -> Result<Arc<Described>> {
        let _alone = self.describing.lock().await;
        if let Some(known) = &*self.known.lock() {
            return Ok(known.described.clone());
        }
        let session = &mut pool.session().await?;
        // This first, so that a change in the middle of the description shows at the next check.
        let identity_and_role = session.run(self.question(&session.facts)).await?.only_row()?.text(0);
        let described = Arc::new(self.flavor.describe(session).await?);
        *self.known.lock() = Some(Known {
            described: described.clone(),
            identity_and_role,
            confirmed: Some(Instant::now()),
            change: None,
        });
        Ok(described)
    }

    /// A query for the server's identity and role. More items may be added to its end.
    pub fn question(&self, facts: &Facts) -> String {
        format!("SELECT {}", self.flavor.identity_and_role(facts))
    }

    /// Takes an answer to [`question`](Self::question).
    pub fn require(&self, identity_and_role: &str) -> Result<()> {
        self.require_that(|known| known.identity_and_role == identity_and_role)
    }

    pub async fn check(&self, session: &mut Session) -> Result<()> {
        self.require(&session.run(self.question(&session.facts)).await?.only_row()?.text(0))
    }

    /// Now and then also finds what the identity and role leave out, such as new grants, replication channels and zones.
    pub async fn check_thoroughly(&self, session: &mut Session) -> Result<()> {
        self.check(session).await?;
        let confirmed = self.known.lock().as_ref().and_then(|known| known.confirmed);
        if confirmed.is_some_and(|at| at.elapsed() < DESCRIBE_EVERY) {
            return Ok(());
        }
        let now = self.flavor.describe(session).await?;
        self.require_that(|known| {
            known.confirmed = Some(Instant::now());
            agree(&known.described, &now)
        })
    }

    fn require_that(&self, holds: impl FnOnce(&mut Known) -> bool) -> Result<()> {
        let Some(known) = &mut *self.known.lock() else { return Ok(()) };
        if known.change.is_none() && !holds(known) {
            let cause = "the source is no longer the server that this run began with, or has another role or time zone";
            known.change = Some(Error::new(Class::Refused, cause).next("Run it again"));
        }
        known.change.clone().map_or(Ok(()), Err)
    }
}

fn agree(then: &Described, now: &Described) -> bool {
    let essence = |Described { info, visibility, .. }: &Described| {
        (info.identity.clone(), info.zones.clone(), info.blind.is_some(), *visibility)
    };
    essence(then) == essence(now)
}

struct Guarded {
    driver: Arc<dyn Driver>,
    pin: Arc<Pin>,
}

#[async_trait]
impl Driver for Guarded {
    fn address(&self) -> &Address {
        self.driver.address()
    }

    async fn connect(&self, history: History) -> Result<Box<dyn Connection>> {
        let mut connection = self.driver.connect(history).await?;
        let question = self.pin.question(connection.facts());
        let identity_and_role = connection.run(question.as_bytes(), Context::Standalone).await?.only_row()?.text(0);
        self.pin.require_that(|known| {
            known.confirmed = None;
            known.identity_and_role == identity_and_role
        })?;
        Ok(connection)
    }
}
