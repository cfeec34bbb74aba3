//! The statements that read a source table.

use std::borrow::Cow;
use std::sync::Arc;

use rowtide_pipeline::{
    DigestOf, Fetch, Mask, REDACTED, Read, Scope, Selection, SpecColumn, TableInfo, TableSpec, Value,
};
use rowtide_schemas::{Column, Edge, Key, KeyRange, Kind, TableName, Window};

use super::{Encoding, Part, SourceFlavor, TableDetails};
use crate::sql::{
    Dialect, Digested, Ident, Inexact, KeyColumn, WrittenBy, all_of, any_key, digest_query, key_bound, list,
    plain_key_digest, row_hash,
};
use crate::values::is_value_of;

/// Where each part of a row stands in a statement's result.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    /// The table's columns that come first, by their position in the table's spec.
    pub columns: Vec<usize>,
    pub size: Option<usize>,
    pub belongs: Option<usize>,
    pub cursor: Option<usize>,
    pub writer: Option<usize>,
    pub clock: Option<usize>,
    /// Whether text is selected as [`Encoding`] describes.
    pub is_tagged: bool,
}

pub(crate) struct Queries<'a> {
    pub dialect: Dialect,
    pub table: &'a TableSpec,
    flavor: &'static dyn SourceFlavor,
    details: Arc<TableDetails>,
}

impl<'a> Queries<'a> {
    pub fn new(
        flavor: &'static dyn SourceFlavor,
        dialect: Dialect,
        table: &'a TableSpec,
        details: Arc<TableDetails>,
    ) -> Self {
        Self { dialect, table, flavor, details }
    }

    pub fn from(&self) -> String {
        self.flavor.rows(self.dialect, &self.table.source)
    }

    /// Qualified, so that `ORDER BY` never means an item of the select list.
    pub fn column(&self, name: &str) -> Ident {
        self.dialect.name(&self.table.name().name).dot(&self.dialect.name(name))
    }

    fn value(&self, column: &SpecColumn) -> String {
        let clear = self.column(&column.source.name);
        match column.mask() {
            // A bare NULL would lack the column's type.
            Some(Mask::Null) => format!("(CASE WHEN 1 = 0 THEN {clear} END)"),
            Some(Mask::Redact) => format!("(CASE WHEN {clear} IS NOT NULL THEN {} END)", self.dialect.text(REDACTED)),
            // The server cannot hash. A hashed column's `sql` is only a comment, so a statement that tries fails.
            _ => column.sql.as_deref().map_or_else(|| clear.to_string(), enclosed),
        }
    }

    /// What to select for a column. A value that has no exact text comes as an [`Inexact`] cell.
    fn printed(&self, column: &SpecColumn, part: Part) -> String {
        self.flavor.selected(self.dialect, &self.details, &column.source, &self.value(column), part)
    }

    /// The cell for what [`printed`](Self::printed) selected.
    pub fn decode<'c>(&self, kind: &Kind, printed: &'c [u8]) -> Cow<'c, [u8]> {
        decode_selected(self.dialect, self.details.encoding.is_some(), kind, printed)
    }

    fn ordered(&self, column: &Column) -> KeyColumn<'_> {
        KeyColumn { sql: self.dialect.ordered(column, &self.column(&column.name)), ..self.matched(column) }
    }

    pub fn matched(&self, column: &Column) -> KeyColumn<'_> {
        KeyColumn { sql: self.column(&column.name).to_string(), order: self.details.orders.get(&column.name) }
    }

    fn key(&self) -> Vec<KeyColumn<'_>> {
        self.table.key_columns().map(|column| self.ordered(&column.source)).collect()
    }

    fn key_literals(&self, key: &Key) -> Vec<String> {
        self.table
            .key_columns()
            .zip(key.parts())
            .map(|(column, part)| self.dialect.literal(&column.source, part))
            .collect()
    }

    /// `cursor`, then `of_key` less the part that is the cursor.
    fn keyset<T>(&self, cursor: &Column, of_cursor: T, of_key: Vec<T>) -> Vec<T> {
        let rest = self.table.key_columns().zip(of_key).filter(|(column, _)| column.source.name != cursor.name);
        std::iter::once(of_cursor).chain(rest.map(|(_, part)| part)).collect()
    }

    fn keyset_columns(&self, cursor: &Column) -> Vec<KeyColumn<'_>> {
        self.keyset(cursor, self.ordered(cursor), self.key())
    }

    fn in_range(&self, range: &KeyRange) -> String {
        let bound = |operator, key: &Option<Key>| {
            Some(key_bound(self.dialect, &self.key(), operator, &self.key_literals(key.as_ref()?)))
        };
        all_of(bound(">", &range.after).into_iter().chain(bound("<=", &range.through)))
    }

    /// A number stays bare, because it may lie outside the range of the column's own type.
    fn cursor_literal(&self, value: &str) -> String {
        value.parse::<i128>().map_or_else(|_| self.dialect.text(value), |number| number.to_string())
    }

    pub fn in_window(&self, cursor: &Column, window: &Window) -> String {
        let column = self.column(&cursor.name);
        let literal = |value: &str| self.cursor_literal(value);
        let edge = |edge: &Edge, direction: &str| match edge {
            Edge::Open => format!("{column} IS NOT NULL"),
            Edge::Including(value) => format!("{column} {direction}= {}", literal(value)),
            Edge::Excluding(value) => format!("{column} {direction} {}", literal(value)),
            Edge::AfterRow(value, key) => key_bound(
                self.dialect,
                &self.keyset_columns(cursor),
                ">",
                &self.keyset(cursor, literal(value), self.key_literals(key)),
            ),
        };
        all_of([edge(&window.from, ">"), edge(&window.to, "<")])
    }

    /// Where the index orders by the cursor alone, a server may sort the rest of the window for each page. So the
    /// window ends with the page's last tick. That is found in the same statement, as a short page means the end.
    fn in_keyset_page(&self, cursor: &Column, window: &Window, limit: Option<usize>) -> String {
        let condition = self.in_window(cursor, window);
        let order = self.keyset(cursor, cursor.name.clone(), self.table.key_names());
        let indexes = || self.table.source.indexes.iter().map(|index| &index.columns);
        let sorts = self.flavor.sorts_whole_window()
            && indexes().any(|columns| columns.starts_with(&order[..1]))
            && !indexes().any(|columns| columns.starts_with(&order));
        let Some(rows) = limit.filter(|_| sorts) else { return condition };
        let (column, from) = (self.column(&cursor.name), self.from());
        let last = format!("SELECT {column} FROM {from} WHERE {condition} ORDER BY {column} LIMIT 1 OFFSET {rows}");
        format!("{condition} AND {column} <= COALESCE(({last}), (SELECT MAX({column}) FROM {from}))")
    }

    /// True of the rows that the target should have.
    pub fn belongs(&self) -> Option<String> {
        let passes = self.table.filter.as_deref().map(|filter| format!("{} IS TRUE", enclosed(filter)));
        let alive = self.table.soft_delete.as_ref().map(|deleted| match deleted {
            Value::Sql(condition) => format!("{} IS NOT TRUE", enclosed(condition)),
            Value::Column(column) => match column.kind {
                Kind::Bool => format!("{} IS NOT TRUE", self.column(&column.name)),
                Kind::Int { .. } | Kind::Bits { length: 1 } => {
                    format!(
                        "COALESCE(CAST({} AS {}), 0) = 0",
                        self.column(&column.name),
                        self.flavor.integer_for(&column.kind)
                    )
                }
                _ => format!("{} IS NULL", self.column(&column.name)),
            },
        });
        (passes.is_some() || alive.is_some()).then(|| all_of(passes.into_iter().chain(alive)))
    }

    /// The bytes in a value that has no small bound, found without reading it where that can be done.
    fn size(&self, column: &SpecColumn) -> Option<String> {
        let value = self.value(column);
        match column.source.kind {
            Kind::Text { length: Some(..=16_384), .. } => None,
            Kind::Text { .. } | Kind::Bytes => Some(format!("octet_length({value})")),
            Kind::Json { .. } | Kind::Array { .. } | Kind::Other => {
                self.flavor.size_of_document(self.dialect, &column.source.kind, &value)
            }
            _ => None,
        }
    }

    pub fn read(&self, read: &Read) -> (String, Layout) {
        let (query, layout) = self.select(read);
        let indexed = self.table.cursor.as_ref().is_some_and(|cursor| cursor.indexed);
        match read.selection {
            Selection::Range(_) => (self.flavor.in_index_order(query), layout),
            Selection::Keyset(_) | Selection::Ticks(_) if indexed => (self.flavor.in_index_order(query), layout),
            _ => (query, layout),
        }
    }

    /// The select list. The filter is in it and is no condition, so a page costs the same whatever it matches.
    pub fn items(&self, read: &Read) -> (String, Layout) {
        let table = self.table;
        let mut layout = Layout { is_tagged: self.details.encoding.is_some(), ..Layout::default() };
        let (mut items, mut sizes) = (Vec::new(), Vec::new());
        for (position, column) in table.columns.iter().enumerate() {
            let is_key = table.key.contains(&position);
            match (read.fetch, self.size(column).filter(|_| !is_key)) {
                (Fetch::KeyOnly, _) if !is_key => continue,
                (Fetch::UpTo(bytes), Some(size)) => {
                    items.push(format!("CASE WHEN {size} <= {bytes} THEN {} END", self.printed(column, Part::Value)));
                    sizes.push(format!("COALESCE({size}, 0)"));
                }
                _ => items.push(self.printed(column, if is_key { Part::Key } else { Part::Value })),
            }
            layout.columns.push(position);
        }
        let mut add = |item: Option<String>| {
            items.push(item?);
            Some(items.len() - 1)
        };
        let cursor = table.cursor.as_ref().map(|cursor| &cursor.column);
        let by_window = matches!(read.selection, Selection::Keyset(_) | Selection::Ticks(_) | Selection::Unordered(_));
        let writer = writer_column(self.flavor, &table.source)
            .filter(|_| !self.details.hides_writers && !matches!(read.selection, Selection::Range(_)));
        layout.size = add((!sizes.is_empty()).then(|| total(&sizes, self.flavor)));
        let in_time = cursor.zip(read.until.as_ref()).map(|(cursor, until)| {
            format!("({} > {}) IS NOT TRUE", self.column(&cursor.name), self.cursor_literal(until))
        });
        let conditions: Vec<_> = self.belongs().into_iter().chain(in_time).collect();
        layout.belongs = add((!conditions.is_empty()).then(|| all_of(conditions)));
        layout.cursor = add(cursor.filter(|_| by_window).map(|cursor| self.column(&cursor.name).to_string()));
        layout.writer = add(writer.map(|name| self.column(name).to_string()));
        let start = self.flavor.clock_before_snapshot().filter(|_| read.stamp_start);
        layout.clock = add(read.stamp.then(|| self.flavor.clock_after_snapshot()).or(start.map(str::to_owned)));
        (list(items), layout)
    }

    pub fn select(&self, read: &Read) -> (String, Layout) {
        let (items, layout) = self.items(read);
        let cursor = self.table.cursor.as_ref().map(|cursor| &cursor.column);
        let (condition, order) = match (&read.selection, cursor) {
            (Selection::Range(range), _) => (self.in_range(range), self.key()),
            (Selection::Keys(keys), _) => (self.among(keys), Vec::new()),
            (Selection::Keyset(window), Some(cursor)) => {
                (self.in_keyset_page(cursor, window, read.limit), self.keyset_columns(cursor))
            }
            (Selection::Ticks(window), Some(cursor)) => (self.in_window(cursor, window), vec![self.ordered(cursor)]),
            (Selection::Unordered(window), Some(cursor)) => (self.in_window(cursor, window), Vec::new()),
            (Selection::Unstamped(range), Some(cursor)) => (
                format!("{} IS NULL AND {}", self.column(&cursor.name), self.in_range(range)),
                self.keyset_columns(cursor),
            ),
            (_, None) => ("1 = 0".into(), Vec::new()),
        };
        let limit = read.limit.map(|rows| format!(" LIMIT {rows}")).unwrap_or_default();
        let rows = match &order[..] {
            [] => format!("{} WHERE {condition}{limit}", self.from()),
            _ => (read.limit.and_then(|_| self.flavor.sorted_page(self, &condition, &order, &limit)))
                .unwrap_or_else(|| format!("{} WHERE {condition} ORDER BY {}{limit}", self.from(), list(&order))),
        };
        (format!("SELECT {items} FROM {rows}"), layout)
    }

    fn among(&self, keys: &[Key]) -> String {
        let is_possible = |kind: &Kind, part: &[u8]| {
            is_value_of(kind, self.dialect.limits(), part) || Inexact::parse(kind, part).is_some()
        };
        let key_columns = || self.table.key_columns().map(|column| &column.source);
        let keys = keys
            .iter()
            .filter(|key| key_columns().zip(key.parts()).all(|(column, part)| is_possible(&column.kind, part)));
        let columns: Vec<_> = key_columns().map(|column| self.matched(column)).collect();
        any_key(&columns, &keys.map(|key| self.key_literals(key)).collect::<Vec<_>>())
    }

    pub fn printed_key(&self) -> String {
        list(self.table.key_columns().map(|column| self.printed(column, Part::Key)))
    }

    /// Selects `items` of the first rows of `range`.
    pub fn first_of(&self, range: &KeyRange, items: &str, limit: usize) -> String {
        let (condition, order, limit) = (self.in_range(range), self.key(), format!(" LIMIT {limit}"));
        let rows = (self.flavor.sorted_page(self, &condition, &order, &limit))
            .unwrap_or_else(|| format!("{} WHERE {condition} ORDER BY {}{limit}", self.from(), list(&order)));
        self.flavor.in_index_order(format!("SELECT {items} FROM {rows}"))
    }

    pub fn nth_key(&self, range: &KeyRange, n: u64) -> String {
        let (key, order) = (self.printed_key(), list(self.key()));
        self.flavor.in_index_order(format!(
            "SELECT {key} FROM {} WHERE {} ORDER BY {order} LIMIT 1 OFFSET {}",
            self.from(),
            self.in_range(range),
            n.saturating_sub(1)
        ))
    }

    pub fn last_key(&self, range: &KeyRange) -> String {
        let rows = format!("FROM {} WHERE {}", self.from(), self.in_range(range));
        let order = list(self.key().iter().map(|column| format!("{column} DESC")));
        self.flavor.in_index_order(format!(
            "SELECT {}, (SELECT COUNT(*) {rows}) {rows} ORDER BY {order} LIMIT 1",
            self.printed_key()
        ))
    }

    pub fn nth_cursor(&self, cursor: &Column, window: &Window, n: u64) -> String {
        let (column, condition) = (self.column(&cursor.name), self.in_window(cursor, window));
        self.flavor.in_index_order(format!(
            "SELECT {column} FROM {} WHERE {condition} ORDER BY {column} LIMIT 1 OFFSET {}",
            self.from(),
            n.saturating_sub(1)
        ))
    }

    /// The rows that the target should have, with those of any children that the catalog did not show.
    pub fn counted(&self) -> String {
        let from =
            if self.details.has_children { self.from() } else { self.dialect.table(self.table.name()).to_string() };
        format!("{from} WHERE {}", all_of(self.belongs()))
    }

    pub fn faulty_key(&self, range: &KeyRange) -> String {
        let key: Vec<_> = self.table.key_columns().map(|column| self.column(&column.source.name)).collect();
        let null = key.iter().map(|column| format!("COUNT({column}) = 0")).collect::<Vec<_>>().join(" OR ");
        // The key is only shown, so it may be inexact, unless the server would fail to send it.
        let shown = if self.details.encoding.is_some() { self.printed_key() } else { list(&key) };
        format!(
            "SELECT {shown} FROM {} WHERE {} GROUP BY {} HAVING COUNT(*) > 1 OR {null} LIMIT 1",
            self.from(),
            self.in_range(range),
            list(&key)
        )
    }

    /// `None` if any of them is hashed, which the server cannot do.
    fn digested(&self, scope: Scope) -> Option<Vec<Digested<'a>>> {
        let digested = |column: &'a SpecColumn| {
            let value = self.dialect.digested(&column.source, &self.value(column), WrittenBy::Anyone);
            Digested { value, kind: &column.source.kind, spelt_as: &column.source.kind }
        };
        match scope {
            Scope::Keys => (!self.table.has_hashed_key()).then(|| self.table.key_columns().map(digested).collect()),
            Scope::Rows => (!self.table.has_hashes()).then(|| self.table.columns.iter().map(digested).collect()),
        }
    }

    /// True of the rows of `range` that the target should have.
    pub fn belongs_in(&self, range: &KeyRange) -> String {
        all_of(std::iter::once(self.in_range(range)).chain(self.belongs()))
    }

    pub fn checksum(&self) -> Option<String> {
        let values: Vec<_> = self.table.columns.iter().map(|column| (self.value(column), &column.source)).collect();
        self.dialect.checksum(&self.dialect.name(&self.table.name().name), &values)
    }

    pub fn row_hash(&self, of: DigestOf) -> Option<String> {
        row_hash(self.dialect.0, &self.digested(of.scope)?, of)
    }

    pub fn digest(&self, range: &KeyRange, of: DigestOf) -> Option<String> {
        let condition = self.belongs_in(range);
        digest_query(self.dialect, &self.digested(of.scope)?, of, &format!("{} WHERE {condition}", self.from()))
    }

    pub fn digest_of_all_keys(&self, salt: u32) -> Option<String> {
        plain_key_digest(self.dialect, &self.digested(Scope::Keys)?, salt, &self.counted())
    }

    pub fn cursor_index(&self) -> Option<String> {
        let (cursor, source) = (&self.table.cursor.as_ref()?.column, &self.table.source);
        let name = |column: &str| self.dialect.name(column).to_string();
        let columns = list(self.keyset(
            cursor,
            name(&cursor.name),
            self.table.key_columns().map(|column| name(&column.source.name)).collect(),
        ));
        Some(self.flavor.cursor_index(self.dialect, source, &columns))
    }
}

/// Selects the position of each window that holds a row. Unlike `EXISTS`, the order keeps each part on its index.
pub(super) fn occupied(
    flavor: &'static dyn SourceFlavor,
    dialect: Dialect,
    windows: &[(Arc<TableSpec>, Window)],
    details_of: impl Fn(&TableName) -> Arc<TableDetails>,
) -> String {
    let parts = windows.iter().enumerate().filter_map(|(position, (table, window))| {
        let (queries, cursor) =
            (Queries::new(flavor, dialect, table, details_of(table.name())), &table.cursor.as_ref()?.column);
        let (from, condition, order) =
            (queries.from(), queries.in_window(cursor, window), queries.column(&cursor.name));
        Some(format!("(SELECT {position} AS n FROM {from} WHERE {condition} ORDER BY {order} LIMIT 1)"))
    });
    let impatiently = flavor.impatient_select(dialect);
    format!("{impatiently} n FROM ({}) occupied", parts.collect::<Vec<_>>().join(" UNION ALL "))
}

/// A view has no such column, and a child can be a foreign table or a compressed chunk, which has none either.
pub(super) fn writer_column(flavor: &dyn SourceFlavor, table: &TableInfo) -> Option<&'static str> {
    flavor.writer_column().filter(|_| !table.is_view && !table.gathers_children())
}

#[inline]
pub(super) fn decode_selected<'c>(dialect: Dialect, is_tagged: bool, kind: &Kind, printed: &'c [u8]) -> Cow<'c, [u8]> {
    if is_tagged && Encoding::applies_to(kind) { Encoding::decode(printed) } else { dialect.decode(kind, printed) }
}

/// A user's SQL as one operand. The line break ends any comment in it.
pub(crate) fn enclosed(sql: &str) -> String {
    format!("({sql}\n)")
}

/// A balanced sum, as a server's stack is too small for a chain of a thousand terms.
fn total(terms: &[String], flavor: &dyn SourceFlavor) -> String {
    match terms {
        [term] => flavor.widened(term),
        _ => {
            let (left, right) = terms.split_at(terms.len() / 2);
            format!("({} + {})", total(left, flavor), total(right, flavor))
        }
    }
}
