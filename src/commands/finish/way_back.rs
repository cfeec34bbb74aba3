//! `finish --reverse`: the pipeline from the new database to the old one.

use std::collections::HashMap;
use std::fs;
use std::sync::Arc;

use rowtide_connectors::{Address, Cutover};
use rowtide_pipeline::{
    Cast, Class, ColumnOptions, Engine, Error, InverseCasts, Misfit, Result, Settings, Severity, SpecColumn, Store,
    TableOptions, TableSpec, VERSION_COLUMN, ZeroDateCast, open_way_back,
};
use rowtide_schemas::{SourceTime, TableName};

use super::script::specs;
use crate::app::{App, Patience};
use crate::commands::init::{string, strings, toml_key, url_lines};
use crate::config::WAY_BACK_FILE as FILE;

const FIRST_LINE: &str = "# The way back, written by `rowtide finish --reverse`.";

pub(super) struct WayBack {
    /// Its source is the new database.
    app: App,
    casts: InverseCasts,
}

impl WayBack {
    /// Refuses what could not be synced back. It writes nothing.
    pub async fn plan(forward: &App, engine: &Engine, url: Option<&str>) -> Result<Self> {
        let (source, target) = (forward.config.source()?, forward.config.target()?);
        if !target.is_readable_database() {
            return Err(Error::usage(
                "this target cannot be a source, so there is no way back from it",
                "Leave --reverse out",
            ));
        }
        let old = url.map_or(Ok(source.clone()), |url| Address::parse("reverse", url))?;
        let options = forward.options();
        if !old.is_like(&source)
            || rowtide_connectors::open_source(&old, &options)?.describe().await?.identity != engine.info.identity
        {
            return Err(Error::usage(
                "the URL after --reverse leads to another database than the source",
                "Change only its user",
            ));
        }
        if fs::read_to_string(FILE).is_ok_and(|text| !text.starts_with(FIRST_LINE)) {
            return Err(Error::usage(format!("{FILE} exists, and rowtide did not write it"), "Give it another name"));
        }
        let specs = specs(engine).await?;
        let new = rowtide_connectors::open_source(&target.in_role("source"), &options)?;
        let (schema, catalog) = (new.describe().await?.default_schema, new.catalog().await?);
        let (mut settings, mut casts) = (Settings::default(), InverseCasts::new());
        for (spec, name, columns) in Cutover::target_names(&target, &options, &specs).await? {
            require_reversible(&spec, &engine.info.default_schema)?;
            let table = TableName { schema: schema.clone(), name: name.clone() };
            let all = catalog.iter().filter(|found| found.name == table).flat_map(|found| &found.columns);
            let extras: Vec<_> = all
                .map(|column| column.name.clone())
                .filter(|name| name != VERSION_COLUMN && !columns.contains(name))
                .collect();
            let renamed =
                columns.iter().zip(&spec.columns).filter(|(name, old)| **name != old.source.name).map(|(name, old)| {
                    (name.clone(), ColumnOptions { target: Some(old.source.name.clone()), ..ColumnOptions::default() })
                });
            let options = TableOptions {
                target: Some(spec.name().name.clone()).filter(|old| *old != name),
                exclude_columns: Some(extras).filter(|extras| !extras.is_empty()),
                column: Some(renamed.collect()),
                ..TableOptions::default()
            };
            settings.include.push(table.to_string());
            settings.tables.insert(table.to_string(), options);
            casts.insert(table, columns.into_iter().zip(spec.columns.iter().map(inverse)).collect::<HashMap<_, _>>());
        }
        settings.flags.overwrite = Some(true);
        let way_back = Self { app: App::new(forward.config.reversed(&old, settings)?, forward.stop.clone()), casts };
        let sealed_at = engine.servers.store.pipeline().await?.and_then(|pipeline| pipeline.sealed_at);
        way_back.require_writable(&specs, sealed_at).await?;
        Ok(way_back)
    }

    async fn require_writable(&self, forward: &[Arc<TableSpec>], sealed_at: Option<SourceTime>) -> Result<()> {
        let engine = self.app.engine(Patience::OneShot).await?;
        let refusal = |cause: String, next_step: Option<String>| {
            let next_step = next_step.unwrap_or_default();
            let next_step =
                format!("Give --reverse the source's URL with a user who may alter and write its tables. {next_step}");
            Error::usage(format!("there would be no way back: {cause}"), next_step.trim_end())
        };
        let in_old = engine.servers.store.pipeline().await?;
        if in_old
            .as_ref()
            .and_then(|pipeline| pipeline.sealed_at)
            .zip(sealed_at)
            .is_some_and(|(back, forth)| back > forth)
        {
            let cause = "the application has since been moved back to the source, which this would overwrite";
            return Err(Error::usage(cause, "Check that the source and the target are the right way round"));
        }
        let is_fed = match in_old {
            Some(pipeline) => pipeline.sealed_at.is_none() && !is_way_back(&*engine.servers.store).await?,
            None => forward.iter().flat_map(|spec| &spec.source.columns).any(|column| column.name == VERSION_COLUMN),
        };
        if is_fed {
            return Err(Error::usage(
                "there would be no way back: another pipeline writes to the source",
                "Finish and remove that one first",
            ));
        }
        let (_, of_server) = engine.servers.sink.describe().await?;
        if let Some(finding) = of_server.into_iter().find(|finding| finding.severity != Severity::Note) {
            return Err(refusal(finding.message, None));
        }
        // A table with no key is emptied and filled again, so its rows do not stand in the way.
        for spec in specs(&engine).await?.iter().filter(|spec| !spec.has_row_key()) {
            let plan =
                engine.servers.sink.plan(spec, &[]).await.map_err(|error| refusal(error.cause, error.next_step))?;
            if let Some(finding) = plan.findings.into_iter().find(|finding| finding.severity == Severity::Error) {
                return Err(refusal(format!("{}: {}", spec.target, finding.message), finding.fix));
            }
        }
        Ok(())
    }

    /// Only for after the seal, as it writes to the old source.
    pub async fn open(self) -> Result<()> {
        let again = "The pipeline is sealed. Mend that, and run `rowtide finish --reverse` again";
        self.set_up()
            .await
            .map_err(|error| error.classed(Class::Refused).about("the way back is not open").next(again))?;
        tracing::info!("the way back is open. Once the SQL has run, start it with: rowtide sync -c {FILE}");
        Ok(())
    }

    async fn set_up(&self) -> Result<()> {
        let engine = self.app.engine(Patience::OneShot).await?;
        // The old source was itself a target before an earlier cut-over.
        if let Some(earlier) = engine.servers.store.pipeline().await?.filter(|pipeline| pipeline.sealed_at.is_some()) {
            engine.servers.sink.serve(&earlier.id);
            engine.servers.sink.remove(true).await?;
            engine.servers.store.remove(true).await?;
        }
        open_way_back(&*self.app.engine(Patience::OneShot).await?, &self.casts).await?;
        fs::write(FILE, self.configuration()?)
            .map_err(|why| Error::new(Class::Refused, format!("cannot write {FILE}: {why}")))
    }

    fn configuration(&self) -> Result<String> {
        let config = &self.app.config;
        let mut lines = vec![FIRST_LINE.to_owned()];
        lines.extend(url_lines("source", &config.source()?).chain(url_lines("target", &config.target()?)));
        lines.push(format!("name = {}", string(&config.name)));
        lines.push(format!("include = {}", strings(&config.settings.include)));
        for (table, options) in &config.settings.tables {
            let mut own = Vec::from_iter(options.target.as_ref().map(|old| format!("target = {}", string(old))));
            own.extend(options.exclude_columns.as_ref().map(|extras| format!("exclude_columns = {}", strings(extras))));
            for (name, column) in options.column.iter().flatten() {
                own.extend(
                    column.target.as_ref().map(|old| format!("column.{}.target = {}", toml_key(name), string(old))),
                );
            }
            lines.extend((!own.is_empty()).then(|| format!("\n[tables.{}]\n{}", toml_key(table), own.join("\n"))));
        }
        Ok(lines.join("\n") + "\n")
    }
}

/// The old column's type implies the conversion. The cast only allows those that a type alone would not.
fn inverse(column: &SpecColumn) -> Cast {
    let forward = column.cast().unwrap_or_default();
    Cast {
        to: forward.to.map(|_| column.source.declared.clone()),
        zero_dates: if forward.zero_dates == ZeroDateCast::ToNull {
            ZeroDateCast::FromNull
        } else {
            ZeroDateCast::None
        },
        is_inverse: true,
    }
}

/// Syncing such a table back would remove or alter rows that the application has not touched.
fn require_reversible(spec: &TableSpec, default_schema: &str) -> Result<()> {
    let why = if spec.source.is_view || spec.source.gathers_children() {
        "is a view, or brings the rows of other tables"
    } else if spec.name().schema != default_schema {
        "is outside the source's default schema"
    } else if spec.filter.is_some() || spec.soft_delete.is_some() || !spec.constants.is_empty() {
        "has a filter, a soft delete or a constant, so the two sides have other rows"
    } else if !spec.rules.deletes || spec.rules.mark_deleted {
        "keeps rows that the source has deleted"
    } else if spec.is_keyless()
        && spec
            .source
            .columns
            .iter()
            .any(|column| spec.position_of(&column.name).is_none() && column.name != VERSION_COLUMN)
    {
        "has no key, and would lose the columns that are not copied"
    } else if spec.columns.iter().any(|column| column.sql.is_some() || column.misfit != Misfit::Park) {
        "has a masked or computed column or a `misfit` rule, so the target lacks some of its values"
    } else {
        return Ok(());
    };
    let cause = format!("there would be no way back: {} {why}", spec.name());
    Err(Error::usage(cause, "Leave --reverse out, or this table with --exclude"))
}

async fn is_way_back(store: &dyn Store) -> Result<bool> {
    let tables = store.tables().await?;
    let mut columns = tables.iter().map(|table| &table.state.columns).filter(|columns| !columns.is_empty());
    Ok(columns.all(|columns| columns.iter().any(|column| column.cast().is_some_and(|cast| cast.is_inverse))))
}

/// Two pipelines that lead to each other would pass every row back and forth.
pub(super) async fn require_none(forward: &App) -> Result<()> {
    let store = rowtide_connectors::open_store_in_source(&forward.config.source()?, &forward.options())?;
    // The source's user need not be allowed to read such tables.
    let is_open =
        store.pipeline().await.is_ok_and(|pipeline| pipeline.is_some_and(|pipeline| pipeline.sealed_at.is_none()));
    if is_open && is_way_back(&*store).await.unwrap_or(false) {
        let next_step = format!("First finish it, or give it up with `rowtide remove --yes -c {FILE}`");
        return Err(Error::new(Class::Refused, "a pipeline syncs back from this target").next(next_step));
    }
    Ok(())
}
