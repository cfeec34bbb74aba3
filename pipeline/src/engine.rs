//! What all tables of one process share.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_schemas::TableName;
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::capture::{Lookout, Sampler, Sight};
use crate::config::{leave_out_unreadable, plan_table};
use crate::flow::{Budget, Lanes, Throttle};
use crate::latest::{Latest, Reading};
use crate::retry::Retry;
use crate::state::Fingerprint;
use crate::{
    Board, Class, Cut, Error, Lineage, PipelineState, Result, Role, Selector, Settings, Sink, Source, SourceInfo,
    SpecColumn, StateStore, Stopwatch, StoredTable, TableInfo, TableSpec, edit_pipeline,
};

pub struct Connectors {
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn StateStore>,
    /// Servers that are only watched for their lag.
    pub replicas: Vec<Arc<dyn Source>>,
    /// The one that the connectors count their time on.
    pub stopwatch: Stopwatch,
}

pub struct Engine {
    pub source: Arc<dyn Source>,
    pub sink: Arc<dyn Sink>,
    pub store: Arc<dyn StateStore>,
    pub settings: Settings,
    pub info: SourceInfo,
    pub board: Board,
    pub stopwatch: Stopwatch,
    pub(crate) replicas: Vec<Arc<dyn Source>>,
    pub(crate) retry: Retry,
    pub(crate) lanes: Lanes,
    pub(crate) throttle: Arc<Throttle>,
    pub(crate) budget: Budget,
    pub(crate) sampler: Sampler,
    pub(crate) lookout: Lookout,
    pub(crate) paused: watch::Sender<bool>,
    pub(crate) cut: OnceLock<Cut>,
    /// The caller's own. The engine cancels only the one in `retry`, which is its child.
    stop: CancellationToken,
    catalog: Latest<Vec<TableInfo>>,
    pub(crate) synced_tables: Latest<Vec<TableName>>,
    lineage: Latest<Lineage>,
    waiting_tables: Latest<Vec<TableName>>,
    /// The source table for which this process opened each target table.
    targets: Mutex<HashMap<Target, TableName>>,
}

/// What an engine hands on to its successor.
struct Legacy {
    stop: CancellationToken,
    retry: Retry,
    throttle: Arc<Throttle>,
    board: Board,
}

/// A target table's name, and the constants that mark one source's share of it.
type Target = (String, Vec<(String, String)>);

pub(crate) type Catalog = Arc<Reading<Vec<TableInfo>>>;

/// A selected table, with its plan or the reason why it has none.
pub struct Planned {
    pub name: TableName,
    pub spec: Result<Arc<TableSpec>>,
    pub stored: Option<StoredTable>,
}

impl Planned {
    /// Fails if the stored offset was made for another source, or under other settings.
    pub fn admit_offset(&self, source: &SourceInfo) -> Result<()> {
        let binding = self.stored.as_ref().and_then(|stored| stored.state.binding.as_ref());
        let (Some(binding), Ok(spec)) = (binding, &self.spec) else { return Ok(()) };
        binding.fingerprint.admit(&Fingerprint::of(spec, &source.identity))
    }
}

impl Engine {
    /// Cancelling `stop` makes whatever runs finish the writes that it has begun, and return.
    pub async fn start(connectors: Connectors, settings: Settings, stop: &CancellationToken) -> Result<Arc<Self>> {
        let retry = Retry::new(stop.child_token(), settings.patience);
        let throttle = Arc::new(Throttle::new(&settings.load, connectors.stopwatch.clone()));
        Self::start_with(connectors, settings, Legacy { stop: stop.clone(), retry, throttle, board: Board::default() })
            .await
    }

    /// A new engine for a source that is no longer as this one knew it. Both show the same progress.
    pub(crate) async fn successor(&self) -> Result<Arc<Self>> {
        self.retry.stop.cancel();
        let connectors = Connectors {
            source: self.source.clone(),
            sink: self.sink.clone(),
            store: self.store.clone(),
            replicas: self.replicas.clone(),
            stopwatch: self.stopwatch.clone(),
        };
        let (stop, retry) = (self.stop.clone(), self.retry.under(self.stop.child_token()));
        // An address that leads to two servers in turn must not make a busy loop.
        retry.sleep(Duration::from_millis(200)).await?;
        let legacy = Legacy { stop, retry, throttle: self.throttle.clone(), board: self.board.clone() };
        Self::start_with(connectors, self.settings.clone(), legacy).await
    }

    async fn start_with(connectors: Connectors, settings: Settings, legacy: Legacy) -> Result<Arc<Self>> {
        let Connectors { source, sink, store, replicas, stopwatch } = connectors;
        let Legacy { stop, retry, throttle, board } = legacy;
        let info = retry.run(|| source.describe()).await?;
        let engine = Arc::new(Self {
            lanes: Lanes::new(settings.workers),
            throttle,
            stop,
            stopwatch,
            replicas,
            sampler: Sampler::new(source.clone(), Sight::of(&settings, &info)),
            lookout: Lookout::new(source.clone()),
            budget: Budget::default(),
            board,
            paused: watch::Sender::new(false),
            cut: OnceLock::new(),
            catalog: Latest::default(),
            synced_tables: Latest::default(),
            lineage: Latest::default(),
            waiting_tables: Latest::default(),
            targets: Mutex::default(),
            source,
            sink,
            store,
            settings,
            info,
            retry,
        });
        engine.start_watching_pressure();
        Ok(engine)
    }

    /// Whether some operation keeps failing.
    pub fn is_waiting_for_a_server(&self) -> bool {
        self.retry.is_struggling()
    }

    pub fn selector(&self) -> Selector<'_> {
        Selector { settings: &self.settings, default_schema: &self.info.default_schema }
    }

    pub(crate) fn cut(&self) -> Cut {
        self.cut.get().copied().unwrap_or_default()
    }

    pub(crate) async fn catalog_since(&self, not_before: Instant) -> Result<Catalog> {
        self.catalog.since(not_before, |previous| crate::catalog::read(self, previous)).await
    }

    pub(crate) async fn recent_catalog(&self) -> Result<Catalog> {
        const AGE: Duration = Duration::from_secs(1);
        let now = Instant::now();
        // DDL is a commit too.
        let still_since = self.lookout.still_since(now.checked_sub(AGE).unwrap_or(now)).await;
        let will_do =
            |catalog: &Reading<_>| catalog.is_recent(AGE) || still_since.is_some_and(|since| since <= catalog.begun);
        self.catalog.unless(will_do, |previous| crate::catalog::read(self, previous)).await
    }

    pub(crate) async fn lineage_since(&self, not_before: Instant) -> Result<Arc<Reading<Lineage>>> {
        let catalog = self.catalog_since(not_before).await?;
        self.lineage.since(not_before, |_| self.source.lineage(&catalog.value)).await
    }

    /// Read again along with the catalog, unless that would be costly.
    pub(crate) async fn recent_lineage(&self) -> Result<Arc<Reading<Lineage>>> {
        let catalog = self.recent_catalog().await?;
        let will_do = |lineage: &Reading<_>| lineage.begun >= catalog.begun || lineage.is_recent(Duration::ZERO);
        self.lineage.unless(will_do, |_| self.source.lineage(&catalog.value)).await
    }

    /// Whether, about `age` ago or later, the table had a parked row that waiting can help. Tables share one look.
    pub(crate) async fn has_waiting_rows(&self, table: &TableName, age: Duration) -> Result<bool> {
        Ok(self.waiting_tables.recent(age, |_| self.store.waiting_tables()).await?.value.contains(table))
    }

    /// Plans every selected table, changing nothing. A mistake in the settings fails the whole.
    pub async fn plan(&self) -> Result<Vec<Planned>> {
        let stored = self.retry.run(|| self.stored_tables()).await?;
        self.plan_over(stored).await
    }

    /// As [`plan`](Self::plan), given what is stored.
    pub async fn plan_over(&self, stored: Vec<StoredTable>) -> Result<Vec<Planned>> {
        let asked = Instant::now();
        let catalog = self.retry.run(|| self.catalog_since(asked)).await?;
        self.selector().validate(&catalog.value)?;
        let mut stored: HashMap<_, _> = stored.into_iter().map(|table| (table.lease.table.clone(), table)).collect();
        let mut planned = Vec::new();
        for table in self.selector().select(&catalog.value)? {
            let stored = stored.remove(&table.name);
            let before = stored.as_ref().map_or(&[][..], |stored| &stored.state.columns);
            let spec = self.retry.run(|| self.plan_one(&catalog, &table.name, before)).await;
            // Settings that a dropped column has outdated stop that table alone.
            let spec = match spec {
                Err(error) if error.class == Class::Usage && has_lost_column(table, before) => {
                    Err(error.classed(Class::NeedsPerson))
                }
                Err(error) if !error.is_about_one_table() => return Err(error.about(&table.name)),
                spec => spec,
            };
            planned.push(Planned { name: table.name.clone(), spec, stored });
        }
        self.require_flagged_cursor(&planned)?;
        Ok(planned)
    }

    pub(crate) async fn stored_tables(&self) -> Result<Vec<StoredTable>> {
        let pipeline = self.store.pipeline().await?;
        self.sink.serve(pipeline.as_ref().map_or("", |pipeline| &pipeline.id));
        if pipeline.is_some() { self.store.tables().await } else { Ok(Vec::new()) }
    }

    /// A shared `cursor` applies to the tables that have that column. If none has, it is misspelt.
    fn require_flagged_cursor(&self, planned: &[Planned]) -> Result<()> {
        let shared = self.settings.flags.or(&self.settings.defaults).cursor;
        let Some(name) = shared.filter(|name| !name.is_empty()) else { return Ok(()) };
        let specs: Vec<_> = planned.iter().filter_map(|table| table.spec.as_ref().ok()).collect();
        let mut columns = specs.iter().flat_map(|spec| &spec.source.columns);
        if specs.is_empty() || columns.any(|column| column.name.to_lowercase() == name.to_lowercase()) {
            return Ok(());
        }
        Err(Error::usage(
            format!("no selected table has the cursor column {name:?}"),
            "Check its spelling; `rowtide check` shows the cursors that are found without it",
        ))
    }

    pub(crate) async fn plan_one(
        &self,
        catalog: &Catalog,
        name: &TableName,
        before: &[SpecColumn],
    ) -> Result<Arc<TableSpec>> {
        let table = catalog.value.iter().find(|table| table.name == *name).ok_or_else(|| {
            Error::needs_person(
                "it is no longer in the source; the target keeps its rows",
                "Restore it, or restart rowtide without it",
            )
        })?;
        let selector = self.selector();
        let mut computed = HashMap::new();
        for sql in
            selector.section(&catalog.value, name)?.column.into_iter().flatten().filter_map(|(_, column)| column.sql)
        {
            let column = self.source.type_of(name, &sql).await?;
            computed.insert(sql, column);
        }
        let mut spec = plan_table(&selector, &self.info, &catalog.value, table, &computed, before)?;
        if let Some(source) = self.source.introspection() {
            leave_out_unreadable(&mut spec, &source.unreadable_columns(name), before);
        }
        // A log is read by its offsets, which no cursor has a part in.
        spec.cursor.take_if(|_| self.source.log().is_some());
        for condition in spec.conditions() {
            // The line break ends any comment in it.
            self.source.type_of(name, &format!("({condition}\n) IS TRUE")).await?;
        }
        Ok(Arc::new(spec))
    }

    /// Refuses tables that would share a target table, but for one that is already synced into it.
    pub async fn refuse_shared_targets(&self, planned: &mut [Planned]) -> Result<()> {
        let mut by_target: HashMap<_, Vec<usize>> = HashMap::new();
        for (position, table) in planned.iter().enumerate() {
            if let Ok(spec) = &table.spec {
                by_target.entry(self.target_of(spec).await?).or_default().push(position);
            }
        }
        for ((target, _), group) in by_target.into_iter().filter(|(_, group)| group.len() > 1) {
            let names: Vec<_> = group.iter().map(|&position| planned[position].name.to_string()).collect();
            for position in group {
                let table = &mut planned[position];
                if table.stored.as_ref().is_none_or(|stored| stored.state.binding.is_none()) {
                    table.spec = Err(shared_target(&table.name, &names, &target));
                }
            }
        }
        Ok(())
    }

    /// The same refusal for a table that appears, or becomes usable, while the others are running.
    pub(crate) async fn reserve_target(&self, spec: &TableSpec) -> Result<()> {
        let (target, name) = (self.target_of(spec).await?, spec.name());
        let first = self.targets.lock().entry(target.clone()).or_insert_with(|| name.clone()).clone();
        if first == *name {
            Ok(())
        } else {
            Err(shared_target(name, &[first.to_string(), name.to_string()], &target.0))
        }
    }

    async fn target_of(&self, spec: &TableSpec) -> Result<Target> {
        Ok((self.retry.run(|| self.sink.name_for(spec)).await?, spec.constants.clone()))
    }

    /// Creates the pipeline's state if it has none, and refuses a process that may not run.
    pub(crate) async fn admit(&self, role: Role) -> Result<PipelineState> {
        let (store, retry) = (&self.store, &self.retry);
        retry.run(|| store.create()).await?;
        let pipeline = retry.run(|| store.pipeline()).await?.unwrap_or_default();
        admit(&pipeline, role == Role::Follow)?;
        self.paused.send_replace(pipeline.paused);
        self.sink.serve(&pipeline.id);
        let name_schema = |pipeline: &mut PipelineState| pipeline.default_schema.clone_from(&self.info.default_schema);
        retry.run(|| edit_pipeline(&**store, name_schema)).await
    }

    /// Refuses to write for a pipeline that has never run, or is sealed or paused.
    pub(crate) async fn require_running_order(&self) -> Result<()> {
        admit(&self.retry.run(|| self.store.pipeline()).await?.ok_or_else(never_run)?, false)
    }
}

fn shared_target(table: &TableName, sharers: &[String], target: &str) -> Error {
    Error::needs_person(
        format!("{} would share the target table {target:?}", sharers.join(" and ")),
        format!("Give it another with `target = \"...\"` under [tables.{:?}]", table.to_string()),
    )
}

fn has_lost_column(table: &TableInfo, before: &[SpecColumn]) -> bool {
    before.iter().any(|old| old.sql.is_none() && table.columns.iter().all(|column| column.name != old.source.name))
}

/// The refusal of a command that needs stored state.
pub fn never_run() -> Error {
    Error::usage("this pipeline has no stored state", "Check --name and --target, or run `rowtide sync` first")
}

/// Whether the pipeline may write. A process that `waits` sits a pause out.
pub(crate) fn admit(pipeline: &PipelineState, waits: bool) -> Result<()> {
    if let Some(at) = pipeline.sealed_at {
        return Err(Error::new(Class::Refused, format!("this pipeline was sealed by `rowtide finish` at {at}"))
            .next("If the target is still only a copy, `rowtide finish --undo` opens it again"));
    }
    if pipeline.paused && !waits {
        return Err(Error::new(Class::Refused, "this pipeline is paused").next("Run `rowtide resume`"));
    }
    Ok(())
}
