//! Looking at a target table without changing it: whose it is, whether it is safe to write, and the DDL that is due.

use rowtide_pipeline::{Error, Owner, Result, SpecColumn, TableSpec, VERSION_COLUMN};

use super::evolve::{RUN_THE_MIGRATION, TableDesign, TableHistory, changes_key_masks};
use super::mapping::{Names, converter, merging_collation};
use super::migration::{Maker, TableIntent};
use super::table_lock::TableLock;
use super::{Existing, SinkFlavor, SqlSink, WideRows, cross_writes};
use crate::claim::{Claim, Origin};
use crate::sql::{Dialect, Session, all_of};
use crate::values::ColumnCapacity;

/// What opening a table for its owner would do.
pub(super) struct Assessment {
    pub existing: Option<Existing>,
    /// `Err` if this pipeline has yet to take the table, with what it would be taking.
    pub claim: Result<Claim, Origin>,
    /// Why this pipeline may not take the table.
    pub refusal: Option<Error>,
    pub statements: Vec<String>,
    pub indexes: Vec<String>,
    pub wide_rows: Option<&'static WideRows>,
}

pub(super) async fn assess(
    sink: &SqlSink,
    session: &mut Session,
    spec: &TableSpec,
    names: &Names,
    before: &[SpecColumn],
) -> Result<Assessment> {
    let dialect = session.dialect();
    let existing = sink.flavor.inspect(session, &names.place).await?;
    let intent = sink.intent(spec);
    let design = TableDesign::new(sink.flavor, &session.facts, spec, names, existing.as_ref())?;
    let (mut statements, wide_rows) = (sink.missing_types(session, spec).await?, design.wide_rows);
    let Some(existing) = existing else {
        if !intent.has_casts && !dialect.is_kin_of(&spec.source.engine) && sink.is_migrated(session, intent).await? {
            return Err(not_migrated(names, intent));
        }
        if names.place.schema != session.facts.schema {
            statements.splice(..0, sink.flavor.missing_schema(session, &names.place.schema).await?);
        }
        let numbering = if intent.is_numbered { sink.flavor.numbering(dialect, intent.has_casts) } else { "" };
        statements.push(sink.flavor.free_name(session, &names.place).await? + &design.create(numbering));
        statements.extend(design.has_key_apart().then(|| sink.flavor.add_unique(dialect, names, &names.key)));
        let mut indexes = design.indexes(None);
        if sink.flavor.behaviour().index_build_blocks_database {
            statements.append(&mut indexes);
        }
        return Ok(Assessment {
            existing: None,
            claim: Err(Origin::Created),
            refusal: None,
            statements,
            indexes,
            wide_rows,
        });
    };
    if !design.lacks_row_key(&existing) || has_rows(session, spec, names, &existing).await? {
        design.require_key(&existing)?;
    }
    let stored = TableLock::new(&names.label, spec).claim(session).await?;
    let is_overwritten = intent.overwrite || stored.as_ref().is_some_and(|claim| claim.origin == Origin::Overwritten);
    require_safe(sink.flavor, dialect, spec, names, &existing, is_overwritten)?;
    cross_writes::refuse(sink, session, names).await?;

    // A table without the version column is not the one that was claimed, whatever its name.
    let is_stamped = spec.version_column.is_some() || existing.column(dialect, VERSION_COLUMN).is_some();
    let claimant = sink.claimant();
    let (claim, refusal) = match stored {
        Some(claim) if is_stamped && claimant.has_made(&claim, spec, before) => (Ok(claim), None),
        _ if intent.overwrite => (Err(Origin::Overwritten), None),
        _ if !has_rows(session, spec, names, &existing).await? => (Err(Origin::Empty), None),
        other => (
            Err(Origin::Adopted),
            (!spec.rules.adopt).then(|| claimant.not_ours(&names.table, other.filter(|_| is_stamped))),
        ),
    };
    let created_here = claim.as_ref().is_ok_and(|claim| claim.origin == Origin::Created);
    let origin = claim.as_ref().map_or_else(|origin| *origin, |claim| claim.origin);
    let is_application_s =
        intent.overwrite && !created_here || sink.maker(session, intent, origin).await? == Maker::Application;
    let history = TableHistory { columns: if claim.is_ok() { before } else { &[] }, created_here, is_application_s };
    if changes_key_masks(spec, history.columns) && has_rows(session, spec, names, &existing).await? {
        return Err(Error::needs_person(
            "the mask of its key has changed, so the target's rows have other keys than they would get now",
            format!("Drop the target table, and it is made anew and filled again: DROP TABLE {};", names.quoted),
        ));
    }
    match design.changes(&existing, history) {
        Ok(changes) => statements.extend(changes.into_iter().map(|change| existing.altering(change))),
        Err(error) => return Err(refusal.unwrap_or(error)),
    }
    let indexes = if created_here { design.indexes(Some(&existing)) } else { Vec::new() };
    Ok(Assessment { existing: Some(existing), claim, refusal, statements, indexes, wide_rows })
}

/// The pipeline that has claimed the table, unless that was this one for the same source table.
pub(super) async fn other_owner(sink: &SqlSink, spec: &TableSpec) -> Result<Option<Owner>> {
    let session = &mut sink.pool.session().await?;
    let names = Names::of(sink, &session.facts, spec)?;
    let claim = TableLock::new(&names.label, spec).claim(session).await?;
    let Some(owner) = claim.and_then(|claim| sink.claimant().other_owner(&claim, spec)) else { return Ok(None) };
    // A claim outlasts a table that is dropped, to be made anew with other columns.
    Ok(sink.flavor.signature(session, &names.place).await?.map(|_| owner))
}

async fn has_rows(session: &mut Session, spec: &TableSpec, names: &Names, existing: &Existing) -> Result<bool> {
    let dialect = session.dialect();
    let constants = names.constants.iter().zip(&spec.constants);
    let constants = constants.map(|(name, (_, value))| format!("{} = {}", dialect.name(name), dialect.text(value)));
    let own = all_of(constants.chain(existing.family.clone()));
    Ok(!session.run(format!("SELECT 1 FROM {} WHERE {own} LIMIT 1", names.quoted)).await?.rows.is_empty())
}

fn not_migrated(names: &Names, intent: TableIntent) -> Error {
    let casts = intent.framework.map_or("", |framework| framework.keyword);
    Error::needs_person(
        format!("the application has made the target's schema, and that has no table {:?}", names.table),
        format!(
            "{RUN_THE_MIGRATION}. Or have rowtide create the table, with --casts {casts}; or leave it out with --exclude"
        ),
    )
}

/// Refuses a table in which a write could merge two rows, or survive its own failure.
pub(super) fn require_safe(
    flavor: &dyn SinkFlavor,
    dialect: Dialect,
    spec: &TableSpec,
    names: &Names,
    existing: &Existing,
    is_overwritten: bool,
) -> Result<()> {
    if let Some(kind) = &existing.unsafe_kind {
        let fix = flavor.make_transactional(&names.quoted).map(|sql| format!(", as with: {sql}")).unwrap_or_default();
        return Err(Error::needs_person(
            format!("the target {:?} is {kind}, which is not transactional", names.table),
            format!("Make it an ordinary table{fix}"),
        ));
    }
    for position in spec.key.iter().copied().chain(spec.version_column) {
        let (source, name) = (&spec.columns[position], &names.columns[position]);
        let Some(target) = existing.column(dialect, name) else { continue };
        let converter = converter(dialect, spec, position, target);
        let parks_merging_keys = flavor.behaviour().parks_merging_keys;
        let is_accepted = parks_merging_keys && (is_overwritten || source.cast().is_some());
        let merging = merging_collation(flavor, dialect, spec, source, target);
        if let Some(collation) = merging.filter(|_| converter.is_key && !is_accepted) {
            let or_park = if parks_merging_keys { ", or run with --overwrite, which parks such keys" } else { "" };
            let exact = flavor.exact_text(dialect);
            return Err(Error::needs_person(
                format!(
                    "the collation {collation} of the target's key column {name:?} would merge keys that differ in \
                     letter case, accents or trailing spaces"
                ),
                format!("Change the column to {exact}{or_park}"),
            ));
        }
        let unusable = if converter.is_key {
            !converter.can_be_key()
        } else if flavor.text_rank(&source.source.kind).is_some() {
            matches!(converter.capacity, ColumnCapacity::Bytes { .. } | ColumnCapacity::Parsed)
        } else {
            matches!(
                converter.capacity,
                ColumnCapacity::Text(_) | ColumnCapacity::Bytes { .. } | ColumnCapacity::Parsed
            )
        };
        if unusable || target.generated {
            return Err(Error::needs_person(
                format!(
                    "the target's column {name:?} ({}) cannot identify or guard rows by the source's {}",
                    target.column.declared, source.source.declared
                ),
                "Make it an ordinary column of the source's type",
            ));
        }
    }
    Ok(())
}
