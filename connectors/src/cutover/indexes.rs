//! Keys and indexes. One that was carried over after the backfill is kept where it is what the source has.

use rowtide_pipeline::CastSet;

use super::definition::{IndexDefinition, IndexPart, IndexRole};
use super::flavor::{WantedIndex, WantedPart};
use super::plan::{Copied, NO_COUNTERPART, NOT_COPIED, Pair, Plan};
use super::step::{Breach, Rule, Stage, Step};
use super::translate::Translator;
use crate::sink::{Maker, merging_collation};
use crate::sql::{all_of, list};

/// What the target has for one of the source's indexes.
enum Found<'a> {
    /// Under that name, or in a table whose indexes rowtide does not rename.
    Itself,
    UnderAnotherName(&'a IndexDefinition),
    /// One that must go when it is made.
    StandIn(&'a IndexDefinition),
    Nothing,
}

impl Plan<'_> {
    pub(super) fn indexes(&mut self, table: &Copied) {
        for index in &table.source.indexes {
            let noun = match index.role {
                IndexRole::Primary => "primary key",
                IndexRole::UniqueConstraint | IndexRole::Unique => "unique key",
                IndexRole::Exclusion => "exclusion constraint",
                IndexRole::Plain => "index",
            };
            let what = format!("the {noun} {:?}", index.name);
            let Some(pairs) = table.pairs(&index.columns) else {
                // Another pipeline's row key is no part of the application.
                if !index.columns.iter().any(|name| name.starts_with("_rowtide_")) {
                    self.leave(table, what, NOT_COPIED);
                }
                continue;
            };
            self.index(table, index, &pairs, what);
        }
    }

    fn index(&mut self, table: &Copied, index: &IndexDefinition, pairs: &[Pair<'_>], what: String) {
        let flavor = self.target.flavor;
        let mut wanted = self.wanted(table, index);
        let is_only_for_options = |other: &IndexDefinition| {
            other.parts == index.parts && other.options.is_empty() && other.predicate.is_none()
        };
        if wanted.native.is_none() && !index.options.is_empty() {
            if index.role == IndexRole::Plain && table.source.indexes.iter().any(is_only_for_options) {
                return self.leave(table, what, "another index over the same columns serves here");
            }
            self.leave(table, format!("{} of {what}", list(&index.options)), NO_COUNTERPART);
        }
        let replaced = match find(table, index, &wanted) {
            Found::Itself => return,
            Found::UnderAnotherName(found) => {
                let rename = flavor.rename_index(table, &found.name, &wanted.name);
                return rename
                    .into_iter()
                    .for_each(|way| self.add(table, Step::new(Stage::Tables, format!("the name of {what}"), [way])));
            }
            Found::StandIn(found) => Some(found),
            Found::Nothing => None,
        };
        let replaces_key = replaced.is_some_and(|found| found.role == IndexRole::Primary);
        let has_key =
            table.drop_row_key.is_empty() && table.target.indexes.iter().any(|found| found.role == IndexRole::Primary);
        if wanted.role == IndexRole::Primary && has_key && !replaces_key {
            self.leave(table, &what, "the target has another, so this one becomes a unique key");
            (wanted.role, wanted.native) = (IndexRole::UniqueConstraint, None);
        }
        let is_early = !replaces_key
            && wanted.role != IndexRole::Primary
            && !index.columns.iter().any(|name| table.will_generate(name));
        let step = Step::new(Stage::Tables, what, flavor.index(table, &wanted, replaced));
        let rule = index.role.is_unique().then(|| self.uniqueness(table, index, &wanted, pairs));
        self.add(table, Step { reads_rows: true, ..step.early(is_early).under(rule) });
    }

    fn wanted<'t>(&self, table: &'t Copied, index: &'t IndexDefinition) -> WantedIndex<'t> {
        let translator = Translator::new(self, table);
        let part = |part: &IndexPart| {
            let column = part.column.as_ref().and_then(|name| table.pair(name)).map(|pair| pair.target);
            let sql = match (column, &part.expression) {
                (Some(column), _) => table.dialect.name(&column.column.name).to_string(),
                (None, expression) => format!("({})", translator.value(expression.as_ref()?)?),
            };
            Some(WantedPart { sql, column, prefix: part.prefix, is_descending: part.is_descending })
        };
        // The rows of each source are unique among themselves.
        let constants = table.names.constants.iter().filter(|_| index.role.is_unique()).map(|name| {
            let column = table.existing.column(table.dialect, name);
            Some(WantedPart { sql: table.dialect.name(name).to_string(), column, prefix: None, is_descending: false })
        });
        let parts: Option<Vec<_>> = constants.chain(index.parts.iter().map(part)).collect();
        let predicate = index.predicate.as_ref().map(|sql| translator.condition(sql));
        let is_translated = index.method.is_none() && index.role != IndexRole::Exclusion && predicate != Some(None);

        let name = if index.name == "PRIMARY" { format!("{}_pkey", table.names.table) } else { index.name.clone() };
        let is_shared = self.target.flavor.manner().shares_index_names;
        let has_it = |other: &Copied| other.source.indexes.iter().any(|found| found.name == name);
        let is_a_table_s = is_shared && self.tables.iter().any(|other| other.names.table == name);
        let name = if is_a_table_s {
            format!("{}_{name}_idx", table.names.table)
        } else {
            self.own_name(table, &name, is_shared, has_it)
        };
        // MySQL has one kind of unique key. Rails drops it as an index, and others as a constraint.
        let is_rails = self.framework.is_some_and(|framework| framework.casts == CastSet::Rails);
        let is_constraint = index.role == IndexRole::Unique && !self.is_between_kin() && !is_rails;
        WantedIndex {
            name: self.target.sink.legal_name(&name),
            role: if is_constraint { IndexRole::UniqueConstraint } else { index.role },
            native: Some(&*index.native).filter(|native| {
                !native.is_empty() && table.spec.constants.is_empty() && table.takes_as_is(&index.columns)
            }),
            parts: parts.filter(|_| is_translated).unwrap_or_default(),
            predicate: predicate.flatten(),
        }
    }

    fn uniqueness(
        &self,
        table: &Copied,
        index: &IndexDefinition,
        wanted: &WantedIndex<'_>,
        pairs: &[Pair<'_>],
    ) -> Rule {
        let keeps_apart = |pair: &Pair<'_>| {
            pair.is_exact()
                && merging_collation(self.target.sink, table.dialect, &table.spec, pair.spec, pair.target).is_none()
        };
        let means_the_same = index.plain_columns().is_some() || wanted.native.is_some() && table.is_of_same_engine();
        let is_implied = means_the_same
            && table.keeps_no_old_rows()
            && !table.spec.source.gathers_children()
            && pairs.iter().all(keeps_apart);
        let values = list(wanted.parts.iter().map(WantedPart::value));
        let counted =
            all_of(wanted.parts.iter().map(|part| format!("{} IS NOT NULL", part.sql)).chain(wanted.predicate.clone()));
        let query = format!(
            "SELECT {values} FROM {} WHERE {counted} GROUP BY {values} HAVING COUNT(*) > 1 LIMIT 5",
            table.names.quoted
        );
        Rule {
            query: Some(query).filter(|_| !is_implied && !wanted.parts.is_empty()),
            complaint: "the target takes several rows to have the value",
            breach: Breach::Stop,
            is_enforced: true,
        }
    }
}

fn find<'t>(table: &'t Copied, index: &IndexDefinition, wanted: &WantedIndex<'_>) -> Found<'t> {
    let is_exact = wanted.native.is_some() && table.is_of_same_engine() && table.maker == Maker::Rowtide;
    let is_alike = |found: &IndexDefinition| match is_exact {
        true => found.native == index.native && found.role == index.role,
        false => found.role.is_unique() == index.role.is_unique(),
    };
    let columns = wanted.parts.iter().map(|part| Some(part.column?.column.name.clone())).collect::<Option<Vec<_>>>();
    let columns = columns.filter(|columns| !columns.is_empty() && index.plain_columns().is_some());
    let is_over_them = |found: &&IndexDefinition| columns.is_some() && found.plain_columns() == columns;
    let has_prefix = index.parts.iter().any(|part| part.prefix.is_some());
    let all = || table.target.indexes.iter();
    let carried = table.carried_indexes.iter().find(|(name, _)| *name == index.name).map(|(_, carried)| carried);
    let stand_in = all().find(|found| Some(&found.name) == carried && found.role == IndexRole::Plain);
    let named = all().find(|found| table.dialect.same_column(&found.name, &wanted.name));

    if table.maker != Maker::Rowtide {
        let serves = |found: &IndexDefinition| found.role.is_unique() || !index.role.is_unique();
        let is_there = named
            .is_some_and(|found| serves(found) && found.plain_columns().is_none_or(|_| columns.is_none()))
            || all().filter(is_over_them).any(serves);
        return if is_there { Found::Itself } else { Found::Nothing };
    }
    // A column that becomes a generated one is dropped, and its indexes go with it.
    if index.columns.iter().any(|name| table.will_generate(name)) {
        return named.or(stand_in).map_or(Found::Nothing, Found::StandIn);
    }
    let is_the_key =
        index.role == IndexRole::Primary || table.source.indexes.iter().all(|other| other.role != IndexRole::Primary);
    let key = all()
        .filter(is_over_them)
        .find(|found| found.role == IndexRole::Primary && index.role.is_unique() && is_the_key);
    match (named, key, stand_in) {
        (Some(found), ..) if is_alike(found) => Found::Itself,
        (_, Some(key), _) if is_alike(key) && (!has_prefix || index.role == IndexRole::Primary) => {
            Found::UnderAnotherName(key)
        }
        (_, Some(key), _) if is_exact => Found::StandIn(key),
        (.., Some(found))
            if is_alike(found) && index.parts.iter().all(|part| !part.is_descending) && columns.is_some() =>
        {
            Found::UnderAnotherName(found)
        }
        (Some(found), ..) if found.role != IndexRole::Primary => Found::StandIn(found),
        (.., Some(found)) => Found::StandIn(found),
        _ => Found::Nothing,
    }
}
