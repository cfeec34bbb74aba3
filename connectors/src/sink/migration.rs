//! A target that an application will move to, or has moved from.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use rowtide_pipeline::{Framework, Intent, Migration, Result, TableSpec, UserType, VERSION_COLUMN};
use rowtide_schemas::{TableName, Version};

use super::evolve::TableDesign;
use super::row_key::drop_row_key;
use super::table_lock::{self, TableLock};
use super::{Existing, Names, SqlSink, casts, rehearsals, seed_rows};
use crate::claim::Origin;
use crate::sql::{Session, create_missing, existing};
use crate::target_errors::no_table;

/// By source table, as of its last plan, each with the types that its casts need.
pub(super) type Intents = HashMap<TableName, (TableIntent, Vec<UserType>)>;

/// What is kept of a table's [`Intent`].
#[derive(Clone, Copy, Default)]
pub(super) struct TableIntent {
    pub overwrite: bool,
    pub has_casts: bool,
    pub is_numbered: bool,
    pub framework: Option<Framework>,
}

/// Who made a target table, which decides how far rowtide may alter it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Maker {
    Rowtide,
    /// It gets what it lacks.
    Person,
    /// Its migrations must find it as they left it.
    Application,
}

/// A table as a cut-over finds it.
pub(crate) struct TargetTable {
    pub spec: Arc<TableSpec>,
    pub names: Names,
    pub existing: Existing,
    pub maker: Maker,
    /// The name of each of the source's indexes, with the name under which rowtide carries it over.
    pub carried_indexes: Vec<(String, String)>,
    pub drop_row_key: Vec<String>,
}

impl SqlSink {
    pub(super) fn intent(&self, spec: &TableSpec) -> TableIntent {
        self.intents.lock().get(spec.name()).map(|(intent, _)| *intent).unwrap_or_default()
    }

    /// The statements that make the types which the table's columns and casts need, and the server lacks.
    pub(super) async fn missing_types(&self, session: &mut Session, spec: &TableSpec) -> Result<Vec<String>> {
        let of_casts = self.intents.lock().get(spec.name()).map(|(_, types)| types.clone()).unwrap_or_default();
        let mut spec = Cow::Borrowed(spec);
        of_casts.into_iter().for_each(|needed| spec.to_mut().source.types.push(needed));
        self.flavor.missing_types(session, &spec).await
    }

    /// Whether the application has run its own migrations in the target.
    pub(super) async fn is_migrated(&self, session: &mut Session, intent: TableIntent) -> Result<bool> {
        let Some(Framework { migrations_table, .. }) = intent.framework else { return Ok(false) };
        let found = existing(session, &[migrations_table, "_rowtide_targets"]).await?;
        if !found.iter().any(|name| name == migrations_table) {
            return Ok(false);
        }
        let claim = format!("SELECT origin FROM _rowtide_targets WHERE table_name = '{migrations_table}'");
        if found.len() > 1
            && let Some(row) = session.run(claim).await?.rows.first()
        {
            return Ok(matches!(Origin::named(&row.text(0)), Origin::Adopted | Origin::Overwritten));
        }
        // An empty one comes from what `rowtide schema` prints, unless its seed rows have just been removed.
        Ok(intent.overwrite || !session.run(format!("SELECT 1 FROM {migrations_table} LIMIT 1")).await?.rows.is_empty())
    }

    pub(super) async fn maker(&self, session: &mut Session, intent: TableIntent, origin: Origin) -> Result<Maker> {
        Ok(match origin {
            Origin::Created => Maker::Rowtide,
            Origin::Overwritten => Maker::Application,
            _ if self.is_migrated(session, intent).await? => Maker::Application,
            Origin::Empty | Origin::Adopted => Maker::Person,
        })
    }

    pub(crate) async fn target_table(
        &self,
        session: &mut Session,
        spec: &Arc<TableSpec>,
        framework: Option<Framework>,
    ) -> Result<TargetTable> {
        let names = Names::of(self, &session.facts, spec)?;
        let existing = self.require_table(session, &names).await?;
        let origin =
            TableLock::new(&names.label, spec).claim(session).await?.map_or(Origin::Adopted, |claim| claim.origin);
        let maker = self.maker(session, TableIntent { framework, ..TableIntent::default() }, origin).await?;
        let design = TableDesign::new(self.flavor, &session.facts, spec, &names, Some(&existing))?;
        let carried = |index| self.flavor.index_name(&names, &design.index_name(index));
        let carried_indexes = spec.source.indexes.iter().map(|index| (index.name.clone(), carried(index))).collect();
        let mut drop_row_key = drop_row_key(self.flavor, session.dialect(), &names.quoted, &existing);
        // The other sources that share the table still need it.
        drop_row_key.retain(|_| spec.constants.is_empty());
        Ok(TargetTable { spec: spec.clone(), names, existing, maker, carried_indexes, drop_row_key })
    }

    pub(super) async fn require_table(&self, session: &mut Session, names: &Names) -> Result<Existing> {
        self.flavor.inspect(session, &names.place).await?.ok_or_else(|| no_table(&names.table))
    }

    /// Those of `tables` that are overwritten, now or since an earlier run, with their names here.
    pub(super) async fn overwritten<'t>(
        &self,
        session: &mut Session,
        tables: &'t [Arc<TableSpec>],
    ) -> Result<Vec<(&'t TableSpec, Names)>> {
        let mut claimed = HashSet::new();
        if !existing(session, &["_rowtide_targets"]).await?.is_empty() {
            let (pipeline, origin) = (session.dialect().text(&self.pipeline), Origin::Overwritten.word());
            let query = format!(
                "SELECT source_table FROM _rowtide_targets WHERE pipeline = {pipeline} AND origin = '{origin}'"
            );
            claimed.extend(session.run(query).await?.rows.iter().map(|row| row.text(0)));
        }
        let tables =
            tables.iter().filter(|spec| self.intent(spec).overwrite || claimed.contains(&spec.name().to_string()));
        Ok(tables.filter_map(|spec| Some((&**spec, Names::of(self, &session.facts, spec).ok()?))).collect())
    }
}

#[async_trait]
impl Migration for SqlSink {
    async fn settle(&self, table: &mut TableSpec, intent: &Intent<'_>) -> Result<()> {
        let Intent { overwrite, has_casts, is_numbered, framework, .. } = *intent;
        let types =
            if has_casts { casts::apply(self, table, intent).await } else { casts::types_of_kept(self, table).await }?;
        let kept = TableIntent { overwrite, has_casts, is_numbered, framework };
        self.intents.lock().insert(table.name().clone(), (kept, types));
        Ok(())
    }

    async fn links(&self, tables: &[Arc<TableSpec>]) -> Result<Vec<(TableName, TableName)>> {
        let session = &mut self.pool.session().await?;
        let tables = self.overwritten(session, tables).await?;
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let names: Vec<_> = tables.iter().map(|(_, names)| names.place.clone()).collect();
        let source_of =
            |is_it: &dyn Fn(&Names) -> bool| Some(tables.iter().find(|(_, names)| is_it(names))?.0.name().clone());
        let references = self.flavor.references(session, &names).await?;
        let links = references.iter().filter_map(|link| {
            source_of(&|names| names.quoted == link.child).zip(source_of(&|names| names.place == link.parent))
        });
        Ok(links.collect())
    }

    async fn remove_seed_rows(&self, tables: &[Arc<TableSpec>]) -> Result<()> {
        seed_rows::remove(self, tables).await
    }

    async fn take_back(&self, table: &TableSpec) -> Result<()> {
        let session = &mut self.pool.session().await?;
        let (dialect, names) = (session.dialect(), Names::of(self, &session.facts, table)?);
        let existing = self.require_table(session, &names).await?;
        create_missing(session, &table_lock::definitions(dialect), self.ddl).await?;
        if existing.column(dialect, VERSION_COLUMN).is_none() {
            let (version_type, hidden) = (self.flavor.behaviour().version_type, self.flavor.invisible(dialect));
            let Version(oldest) = Version::UNSTAMPED;
            let add = format!("ADD COLUMN {VERSION_COLUMN} {version_type} NOT NULL DEFAULT {oldest}{hidden}");
            self.flavor.define(session, &existing.altering(names.alter(&add))).await?;
        }
        TableLock::new(&names.label, table).take(session, self, table, Origin::Overwritten).await.map(drop)
    }

    async fn keep_checksums(&self, table: &TableName, checksums: &[u64]) -> Result<bool> {
        rehearsals::keep(self, table, checksums).await
    }

    async fn kept_checksums(&self, table: &TableName) -> Result<Vec<u64>> {
        rehearsals::kept(self, table).await
    }
}
