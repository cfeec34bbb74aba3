//! What a command is given: the servers, the settings, and the parts that all its tables share.

use std::sync::Arc;
use std::time::Duration;

use rowtide_schemas::TableName;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::catalog::SourceInfo;
#[allow(deprecated)]
use crate::compat::{Connectors, Source, StateStore, as_source, as_state_store};
use crate::config::{Selector, Settings, TableSpec};
use crate::delivery::{LoadControl, PressureWatcher, ProgressTracker, TableOpener, Throttle};
use crate::error::{Error, Result, never_run};
use crate::feeds::{Sampler, TransactionVisibility};
use crate::finding::Finding;
use crate::planning::{Planned, Planner, Tracking};
use crate::ports::{Sink, UntrackedChange};
use crate::retry::Retry;
use crate::servers::Servers;
use crate::state::{PipelineState, Role, StoredTable, edit_pipeline};
use crate::stopwatch::Stopwatch;

#[allow(deprecated)]
pub struct Engine {
    pub servers: Servers,
    pub settings: Settings,
    pub info: SourceInfo,
    pub board: ProgressTracker,
    pub stopwatch: Stopwatch,
    /// The same as `servers.sink`.
    pub sink: Arc<dyn Sink>,
    #[deprecated = "use `servers.source`"]
    pub source: Arc<dyn Source>,
    #[deprecated = "use `servers.store`"]
    pub store: Arc<dyn StateStore>,
    pub(super) retry: Retry,
    pub(super) opener: TableOpener,
    pub(super) sampler: Arc<Sampler>,
    /// The caller's own. The engine cancels only the one in `retry`, which is its child.
    stop: CancellationToken,
    _pressure_watcher: Option<AbortOnDropHandle<Option<()>>>,
}

/// What an engine hands on to its successor.
struct Inherited {
    stop: CancellationToken,
    retry: Retry,
    throttle: Arc<Throttle>,
    progress: ProgressTracker,
}

impl Engine {
    #[deprecated = "use `Engine::connect`"]
    #[allow(deprecated)]
    pub async fn start(connectors: Connectors, settings: Settings, stop: &CancellationToken) -> Result<Arc<Self>> {
        Self::connect(connectors.into(), settings, stop).await
    }

    /// Cancelling `stop` makes whatever runs finish the writes that it has begun, and return.
    pub async fn connect(servers: Servers, settings: Settings, stop: &CancellationToken) -> Result<Arc<Self>> {
        Self::connect_with(servers, settings, stop, ProgressTracker::default()).await
    }

    /// As [`connect`](Self::connect), but it counts on from an earlier engine's `progress`.
    pub async fn connect_with(
        servers: Servers,
        settings: Settings,
        stop: &CancellationToken,
        progress: ProgressTracker,
    ) -> Result<Arc<Self>> {
        let inherited = Inherited {
            stop: stop.clone(),
            retry: Retry::new(stop.child_token(), settings.patience),
            throttle: Arc::new(Throttle::new(&settings.load, servers.stopwatch.clone())),
            progress,
        };
        Self::start_with(servers, settings, inherited).await
    }

    /// A new engine for a source that is no longer as this one knew it. Both show the same progress.
    pub(super) async fn successor(&self) -> Result<Arc<Self>> {
        self.retry.stop.cancel();
        // An address that leads to two servers in turn must not make a busy loop.
        self.retry.under(self.stop.clone()).sleep(Duration::from_millis(200)).await?;
        self.sibling(self.settings.clone()).await
    }

    /// Another engine on the same servers, which shows the same progress.
    pub(super) async fn sibling(&self, settings: Settings) -> Result<Arc<Self>> {
        let retry = self.retry.under(self.stop.child_token());
        let throttle = self.opener.load.throttle.clone();
        let inherited = Inherited { stop: self.stop.clone(), retry, throttle, progress: self.board.clone() };
        Self::start_with(self.servers.clone(), settings, inherited).await
    }

    async fn start_with(servers: Servers, settings: Settings, inherited: Inherited) -> Result<Arc<Self>> {
        let Inherited { stop, retry, throttle, progress } = inherited;
        let info = retry.run(|| servers.source.describe()).await?;
        let load = Arc::new(LoadControl::new(&settings, &servers, throttle));
        let pressure_watcher = settings.load.adaptive.then(|| {
            let watcher = PressureWatcher {
                servers: servers.clone(),
                limits: settings.load.clone(),
                load: load.clone(),
                progress: progress.clone(),
            };
            AbortOnDropHandle::new(tokio::spawn(retry.stop.clone().run_until_cancelled_owned(watcher.run())))
        });
        let planner = Arc::new(Planner::new(servers.clone(), settings.clone(), info.clone(), retry.clone()));
        #[allow(deprecated)]
        Ok(Arc::new(Self {
            sampler: Arc::new(Sampler::new(servers.source.clone(), TransactionVisibility::of(&settings, &info))),
            opener: TableOpener {
                servers: servers.clone(),
                planner,
                load,
                progress: progress.clone(),
                retry: retry.clone(),
            },
            source: as_source(servers.source.clone()),
            sink: servers.sink.clone(),
            store: as_state_store(servers.store.clone()),
            stopwatch: servers.stopwatch.clone(),
            board: progress,
            _pressure_watcher: pressure_watcher,
            servers,
            settings,
            info,
            retry,
            stop,
        }))
    }

    /// Whether some operation keeps failing.
    pub fn is_waiting_for_a_server(&self) -> bool {
        self.outage().is_some()
    }

    /// The last failure of an operation that keeps failing.
    pub fn outage(&self) -> Option<Error> {
        self.retry.struggle()
    }

    /// How far the process has backed off, from 1 to 4, and why.
    pub fn backing_off(&self) -> Option<(u32, String)> {
        self.opener.load.throttle.backing_off()
    }

    #[deprecated = "the engine minds the servers' pressure by itself"]
    pub async fn minding_pressure<T>(&self, work: impl Future<Output = T>) -> T {
        work.await
    }

    pub fn selector(&self) -> Selector<'_> {
        self.opener.planner.catalog.selector()
    }

    /// Plans every selected table, changing nothing. A mistake in the settings fails the whole.
    pub async fn plan(&self) -> Result<Vec<Planned>> {
        self.opener.planner.plan().await
    }

    /// As [`plan`](Self::plan), given what is stored.
    pub async fn plan_over(&self, stored: Vec<StoredTable>) -> Result<Vec<Planned>> {
        self.opener.planner.plan_over(stored).await
    }

    /// Refuses tables that would share a target table, but for one that is already synced into it.
    pub async fn refuse_shared_targets(&self, planned: &mut [Planned]) -> Result<()> {
        self.opener.planner.refuse_shared_targets(planned).await
    }

    /// Fails if the table's stored offset was made for another server that has this source's identity.
    pub async fn admit_lineage(&self, table: &Planned) -> Result<()> {
        self.opener.planner.admit_lineage(table).await
    }

    /// The ways in which the source changes the table's rows that its settings alone would miss.
    pub async fn untracked_changes(&self, table: &TableSpec) -> Result<Vec<UntrackedChange>> {
        self.opener.planner.untracked_changes(table, self.tracking(table).await?).await
    }

    /// How the table's inserts and updates are found.
    pub async fn tracking(&self, table: &TableSpec) -> Result<Tracking> {
        let tracking = self.opener.tracking(table).await?;
        let is_logged = tracking.wants_log && self.obstacle_to_log(table).await?.is_none();
        Ok(if is_logged { Tracking::BY_LOG } else { tracking })
    }

    /// What a person may take for part of the table, but is not copied.
    pub async fn omissions(&self, table: &TableSpec) -> Result<Vec<Finding>> {
        self.opener.planner.omissions(table).await
    }

    /// Names the source's schemas of which no table is selected.
    pub async fn schemas_left_out(&self) -> Result<Option<Finding>> {
        let planner = &self.opener.planner;
        planner.schemas_left_out(&self.retry.run(|| planner.catalog.any()).await?.value)
    }

    /// Whether `table` is gone from the source, and was named like one that an online schema change makes.
    pub async fn was_temporary(&self, table: &TableName) -> Result<bool> {
        self.opener.planner.was_temporary(table).await
    }

    /// Creates the pipeline's state if it has none, and refuses a process that may not run.
    pub(super) async fn admit(&self, role: Role) -> Result<PipelineState> {
        let Servers { sink, store, .. } = &self.servers;
        self.retry.run(|| store.create()).await?;
        let pipeline = self.retry.run(|| store.pipeline()).await?.unwrap_or_default();
        pipeline.admit(role)?;
        self.opener.load.paused.send_replace(pipeline.paused);
        sink.serve(&pipeline.id);
        let name_schema = |pipeline: &mut PipelineState| pipeline.default_schema.clone_from(&self.info.default_schema);
        self.retry.run(|| edit_pipeline(&**store, name_schema)).await
    }

    /// Refuses to write for a pipeline that has never run, or is sealed or paused.
    pub(super) async fn require_writable(&self) -> Result<()> {
        self.retry.run(|| self.servers.store.pipeline()).await?.ok_or_else(never_run)?.admit(Role::Once)
    }
}
