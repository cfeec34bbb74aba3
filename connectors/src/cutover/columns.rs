//! Defaults, generated columns, and the other things that a column's definition says.

use std::collections::HashMap;

use rowtide_schemas::Kind;

use super::definition::{ColumnDefinition, Generated, Numbering};
use super::flavor::{ColumnChange, Function, Numbered};
use super::plan::{Copied, NO_COUNTERPART, Pair, Plan};
use super::step::{Breach, Rule};
use super::translate::Translator;
use crate::sink::Maker;
use crate::sql::list;

/// By the table's position and the column's.
pub(super) type NewTypes = HashMap<(usize, usize), String>;

impl Copied {
    /// Selects the keys of a few rows that meet `condition`.
    pub(super) fn keys_where(&self, condition: &str) -> String {
        let key = list(self.names.key.iter().map(|name| self.dialect.name(name)));
        format!("SELECT {key} FROM {} WHERE {condition} LIMIT 5", self.names.quoted)
    }

    /// Whether the source computes the column, and the target is to. That drops it, which only rowtide's own table can bear.
    pub(super) fn will_generate(&self, name: &str) -> bool {
        let is_generated = self.source.column(name).is_some_and(|column| column.generated.is_some());
        is_generated
            && self.maker == Maker::Rowtide
            && self.pair(name).is_some_and(|pair| !pair.target.generated && !self.spec.key.contains(&pair.position))
    }
}

impl Plan<'_> {
    pub(super) fn columns(&mut self, table: &Copied, new_types: &NewTypes) {
        let (mut left_out, mut minding_case) = (Vec::new(), Vec::new());
        for column in &table.source.columns {
            let Some(pair) = table.pair(&column.name) else {
                left_out.extend((!column.name.starts_with("_rowtide_")).then(|| format!("{:?}", column.name)));
                continue;
            };
            if column.ignores_case && !pair.now.ignores_case && matches!(pair.target.column.kind, Kind::Text { .. }) {
                // A collation of its own comes as an object.
                let is_carried = table.is_of_same_engine() && table.takes_as_is(std::slice::from_ref(&column.name));
                minding_case.extend((!is_carried).then(|| format!("{:?}", column.name)));
            }
            let new_type = new_types.get(&(table.position, pair.position)).map(String::as_str);
            let change = ColumnChange { new_type, ..self.change_of(table, column, pair) };
            self.target.flavor.column(self, table, &change);
        }
        if !left_out.is_empty() {
            self.leave(table, format!("the columns {}", list(left_out)), "they are not copied as they are");
        }
        if !minding_case.is_empty() {
            let why = "they mind case here, in searches and in unique keys; a cast to \"case-insensitive\" carries it";
            self.leave(table, format!("the case-insensitive collation of {}", list(minding_case)), why);
        }
    }

    fn change_of<'c>(&mut self, table: &Copied, column: &'c ColumnDefinition, pair: Pair<'c>) -> ColumnChange<'c> {
        let Pair { target, now, .. } = pair;
        let numbered = self.numbered.get(&(table.position, pair.position)).cloned();
        let name = self.target.dialect.name(&target.column.name);
        let required = (column.is_required && target.column.nullable).then(|| Rule {
            query: Some(table.keys_where(&format!("{name} IS NULL"))),
            complaint: "it is NULL in the row",
            breach: Breach::Leave,
            is_enforced: true,
        });
        if required.is_some() && !pair.is_exact() {
            self.leave(table, format!("{} NOT NULL", column.name), "a cast or its `misfit` rule writes NULLs");
        }
        let has_attributes = !column.attributes.is_empty() && column.attributes != now.attributes;
        if has_attributes && !table.is_of_same_engine() {
            self.leave(table, format!("{} {}", column.name, column.attributes.join(" ")), NO_COUNTERPART);
        }
        let is_numbered_otherwise = matches!(now.numbering, Some(Numbering::Counter(_)));
        let default = match &numbered {
            Some(Numbered::BySequence(sequence))
                if !target.has_default || is_numbered_otherwise && table.maker == Maker::Rowtide =>
            {
                let next = self.target.flavor.spell(table.dialect, Function::NextValue(sequence));
                next.map(|next| (format!("{} DEFAULT the next number of {sequence}", column.name), next))
            }
            None if !target.has_default && !target.generated => self.default_of(table, column, pair),
            _ => None,
        };
        if let Some((own, found)) = column.default.as_ref().zip(now.default.as_ref())
            && Translator::new(self, table).has_other_default(pair, own) == Some(true)
        {
            self.leave(table, format!("{} DEFAULT {own}", column.name), format!("the target's is {found}"));
        }
        ColumnChange {
            column: target,
            now,
            default,
            generated: column
                .generated
                .as_ref()
                .filter(|_| !target.generated)
                .and_then(|generated| self.generated(table, column, generated, pair)),
            on_update: column.on_update.is_some() && now.on_update.is_none(),
            required: required.filter(|_| pair.is_exact()),
            is_numbered: numbered == Some(Numbered::ByTable) && now.numbering.is_none(),
            comment: column.comment.as_deref().filter(|_| now.comment.is_none()),
            attributes: Some(&column.attributes[..]).filter(|_| has_attributes && table.is_of_same_engine()),
            new_type: None,
        }
    }

    fn default_of(&mut self, table: &Copied, column: &ColumnDefinition, pair: Pair<'_>) -> Option<(String, String)> {
        let sql = column.default.as_ref()?;
        let translator = Translator::new(self, table);
        let what = format!("{} DEFAULT {}", column.name, translator.constant_in(sql).as_ref().unwrap_or(sql));
        match translator.as_it_is(pair, sql).or_else(|| translator.value_for(pair, sql)) {
            Some(value) if value == "NULL" => None,
            Some(value) => Some((what, value)),
            None => {
                self.leave(table, what, NO_COUNTERPART);
                None
            }
        }
    }

    fn generated(
        &mut self,
        table: &Copied,
        column: &ColumnDefinition,
        generated: &Generated,
        pair: Pair<'_>,
    ) -> Option<(Generated, Option<Rule>)> {
        let (translator, sql) = (Translator::new(self, table), &generated.expression);
        let as_it_is = translator.as_it_is(pair, sql);
        // Where a column's collation comes with its type, the same expression gives the same values.
        let has_same_collations = self.target.flavor.manner().searches_by_collation;
        let is_implied = as_it_is.is_some() && table.is_of_same_engine() && has_same_collations;
        let expression =
            as_it_is.or_else(|| translator.value_for(pair, sql)).filter(|_| table.will_generate(&column.name));
        let Some(expression) = expression else {
            let why = format!("{NO_COUNTERPART}; it is an ordinary column there, which nothing keeps up to date");
            self.leave(table, format!("{} GENERATED ALWAYS AS ({sql})", column.name), why);
            return None;
        };
        // The copied values prove the translation, and must not be replaced by others.
        let differs = self.target.flavor.spell(table.dialect, Function::Differs(&pair.target.column, &expression));
        let rule = differs.filter(|_| !is_implied).map(|differs| Rule {
            query: Some(table.keys_where(&differs)),
            complaint: "the target would compute another value for the row",
            breach: Breach::Leave,
            is_enforced: false,
        });
        Some((Generated { expression, is_stored: generated.is_stored }, rule))
    }
}
