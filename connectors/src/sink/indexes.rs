//! Carrying the source's indexes over to a table that rowtide created.

use rowtide_pipeline::Index;
use rowtide_schemas::Kind;

use super::Existing;
use super::evolve::TableDesign;
use crate::sql::Ident;

/// MySQL indexes no more characters of a column.
const LONGEST_INDEXED: u32 = 768;

pub(crate) struct IndexColumn<'a> {
    pub name: Ident,
    /// Its type in the target.
    pub declared: &'a str,
    /// The source is another kind of server, and has indexed only a prefix of it.
    pub is_long: bool,
}

impl<'a> TableDesign<'a> {
    /// The source's indexes that the target lacks, as plain ones: while rows arrive out of order, nothing is
    /// unique but the key.
    pub fn indexes(&self, existing: Option<&Existing>) -> Vec<String> {
        let mut made = vec![self.names.key.clone()];
        made.extend(existing.iter().flat_map(|existing| &existing.indexes).map(|index| index.columns.clone()));
        let mut statements = Vec::new();
        for (index, columns) in self.carried(existing) {
            if !made.contains(&columns) {
                statements.extend(self.index(index, existing));
                made.push(columns);
            }
        }
        statements
    }

    /// The source's indexes whose columns are all copied, with those columns' names in the target.
    pub fn carried(&self, existing: Option<&Existing>) -> impl Iterator<Item = (&'a Index, Vec<String>)> {
        let name = move |source: &String| {
            let name = &self.names.columns[self.spec.position_to_index(source)?];
            Some(
                existing
                    .and_then(|existing| existing.column(self.dialect, name))
                    .map_or(name, |found| &found.column.name)
                    .clone(),
            )
        };
        let indexes = self.spec.source.indexes.iter().filter(|_| self.spec.rules.carry_indexes);
        indexes.filter_map(move |index| Some((index, index.columns.iter().map(name).collect::<Option<_>>()?)))
    }

    pub fn index_name(&self, index: &Index) -> String {
        let name = if index.name.eq_ignore_ascii_case("primary") { "source_primary" } else { &index.name };
        // Like columns, indexes may differ in letter case alone in the source and not in the target.
        let earlier = self.spec.source.indexes.iter().take_while(|other| other.name != index.name);
        match earlier.filter(|other| self.dialect.same_column(&other.name, &index.name)).count() {
            0 => self.flavor.legal_name(name),
            twins => self.flavor.legal_name(&format!("{name}_{}", twins + 1)),
        }
    }

    pub fn index(&self, index: &Index, existing: Option<&Existing>) -> Option<String> {
        let column = |source: &String| -> Option<IndexColumn<'_>> {
            let position = self.spec.position_to_index(source)?;
            let name = &self.names.columns[position];
            let found = existing.and_then(|existing| existing.column(self.dialect, name));
            let declared = found.map_or(&self.types[position], |found| &found.column.declared);
            let source = &self.spec.columns[position].source;
            let is_long = match source.kind {
                Kind::Text { length: Some(length), .. } => length > LONGEST_INDEXED,
                Kind::Text { .. } => source.declared.split(' ').next().is_some_and(|name| name.ends_with("text")),
                Kind::Bytes => source.declared.ends_with("blob"),
                _ => false,
            };
            let is_long = is_long && self.spec.source.engine != self.dialect.engine() && declared != "uuid";
            Some(IndexColumn { name: self.dialect.name(name), declared, is_long })
        };
        let columns: Option<Vec<_>> = index.columns.iter().map(column).collect();
        self.flavor.create_index(self.names, &self.index_name(index), &columns?)
    }
}
