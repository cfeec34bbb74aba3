//! The statements that read a source table.

use std::borrow::Cow;
use std::sync::Arc;

use rowtide_pipeline::{DigestOf, Fetch, Read, Scope, Selection, SpecColumn, TableSpec, Value};
use rowtide_schemas::{Column, Edge, Key, KeyRange, Kind, TableName, Window};

use super::{Encoding, TableDetails};
use crate::sql::{
    Dialect, Digested, Exactness, Ident, Inexact, KeyColumn, all_of, any_key, decode, digest_query, key_bound, list,
    ordered, read_expression,
};
use crate::values::is_value_of;

const STATEMENT_START: &str = "(SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint)";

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
    details: Arc<TableDetails>,
}

impl<'a> Queries<'a> {
    pub fn new(dialect: Dialect, table: &'a TableSpec, details: Arc<TableDetails>) -> Self {
        Self { dialect, table, details }
    }

    /// The table, with the tables that inherit from it if it gathers them.
    pub fn relation(&self) -> String {
        let source = &self.table.source;
        let only = self.dialect == Dialect::Postgres && !source.is_partitioned && !source.is_view;
        format!("{}{}", if only { "ONLY " } else { "" }, self.dialect.table(&source.name))
    }

    /// The table's rows, without those of the children that are synced as tables of their own.
    pub fn from(&self) -> String {
        let apart: Vec<_> = self.table.source.children_apart().collect();
        if apart.is_empty() {
            return self.relation();
        }
        format!(
            "(SELECT * FROM {} WHERE tableoid <> ALL (ARRAY(WITH RECURSIVE apart(member) AS (SELECT unnest({}::oid[]) \
             UNION SELECT inhrelid FROM pg_inherits, apart WHERE inhparent = member) SELECT member FROM apart))) {}",
            self.relation(),
            self.dialect.text(&format!("{{{}}}", apart.join(","))),
            self.dialect.name(&self.table.name().name)
        )
    }

    /// Qualified, so that `ORDER BY` never means an item of the select list.
    pub fn column(&self, name: &str) -> Ident {
        self.dialect.name(&self.table.name().name).dot(&self.dialect.name(name))
    }

    fn value(&self, column: &SpecColumn) -> String {
        column.sql.as_deref().map_or_else(|| self.column(&column.source.name).to_string(), enclosed)
    }

    /// What to select for a column. A value that has no exact text comes as an [`Inexact`] cell.
    fn printed(&self, column: &SpecColumn, is_key: bool) -> String {
        let (value, kind) = (self.value(column), &column.source.kind);
        if let Some(encoding) = self.details.encoding.as_ref().filter(|_| Encoding::applies_to(kind)) {
            return encoding.printed(&value, is_key);
        }
        Exactness::of(self.dialect, &column.source, &value)
            .map_or_else(|| read_expression(self.dialect, kind, &value), |exactness| exactness.printed())
    }

    /// The cell for what [`printed`](Self::printed) selected.
    pub fn decode<'c>(&self, kind: &Kind, printed: &'c [u8]) -> Cow<'c, [u8]> {
        decode_selected(self.dialect, self.details.encoding.is_some(), kind, printed)
    }

    fn ordered(&self, column: &Column) -> KeyColumn<'_> {
        KeyColumn { sql: ordered(self.dialect, column, &self.column(&column.name)), ..self.matched(column) }
    }

    fn matched(&self, column: &Column) -> KeyColumn<'_> {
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

    fn in_window(&self, cursor: &Column, window: &Window) -> String {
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

    /// Where the index orders by the cursor alone, MySQL would sort the rest of the window for each page. So the
    /// window ends with the page's last tick. That is found in the same statement, as a short page means the end.
    fn in_keyset_page(&self, cursor: &Column, window: &Window, limit: Option<usize>) -> String {
        let condition = self.in_window(cursor, window);
        let order = self.keyset(cursor, cursor.name.clone(), self.table.key_names());
        let indexes = || self.table.source.indexes.iter().map(|index| &index.columns);
        let sorts = self.dialect.is_mysql()
            && indexes().any(|columns| columns.starts_with(&order[..1]))
            && !indexes().any(|columns| columns.starts_with(&order));
        let Some(rows) = limit.filter(|_| sorts) else { return condition };
        let (column, from) = (self.column(&cursor.name), self.from());
        let last = format!("SELECT {column} FROM {from} WHERE {condition} ORDER BY {column} LIMIT 1 OFFSET {rows}");
        format!("{condition} AND {column} <= COALESCE(({last}), (SELECT MAX({column}) FROM {from}))")
    }

    /// True of the rows that the target should have.
    fn belongs(&self) -> Option<String> {
        let passes = self.table.filter.as_deref().map(|filter| format!("{} IS TRUE", enclosed(filter)));
        let alive = self.table.soft_delete.as_ref().map(|deleted| match deleted {
            Value::Sql(condition) => format!("{} IS NOT TRUE", enclosed(condition)),
            Value::Column(column) => match column.kind {
                Kind::Bool => format!("{} IS NOT TRUE", self.column(&column.name)),
                Kind::Int { .. } | Kind::Bits { length: 1 } => {
                    format!("COALESCE(CAST({} AS {}), 0) = 0", self.column(&column.name), self.integer_for(column))
                }
                _ => format!("{} IS NULL", self.column(&column.name)),
            },
        });
        (passes.is_some() || alive.is_some()).then(|| all_of(passes.into_iter().chain(alive)))
    }

    fn integer_for(&self, column: &Column) -> &'static str {
        match (self.dialect.is_mysql(), &column.kind) {
            (true, _) => "UNSIGNED",
            (false, Kind::Bits { .. }) => "INTEGER",
            (false, _) => "BIGINT",
        }
    }

    /// The bytes in a value that has no small bound, found without reading it where that can be done.
    fn size(&self, column: &SpecColumn) -> Option<String> {
        let value = self.value(column);
        match column.source.kind {
            Kind::Text { length: Some(..=16_384), .. } => None,
            Kind::Text { .. } | Kind::Bytes => Some(format!("octet_length({value})")),
            Kind::Json { .. } if self.dialect == Dialect::MariaDb => Some(format!("octet_length({value})")),
            // Its text is at most a few times as long as what is stored.
            Kind::Json { .. } if self.dialect == Dialect::MySql => Some(format!(
                "IF(JSON_STORAGE_SIZE({value}) < 16384, JSON_STORAGE_SIZE({value}), octet_length({value}))"
            )),
            // What is stored may be compressed, so a large value has to be printed to be measured.
            Kind::Json { .. } | Kind::Array { .. } | Kind::Other if !self.dialect.is_mysql() => Some(format!(
                "CASE WHEN pg_column_size({value}) < 16384 THEN pg_column_size({value}) \
                 ELSE octet_length({value}::text) END"
            )),
            _ => None,
        }
    }

    /// Keeps PostgreSQL on the index when its statistics are stale, as they are after a bulk load.
    fn in_index_order(&self, query: String) -> String {
        if self.dialect == Dialect::Postgres { format!("SET LOCAL enable_sort = off; {query}") } else { query }
    }

    pub fn read(&self, read: &Read) -> (String, Layout) {
        let (query, layout) = self.select(read);
        let indexed = self.table.cursor.as_ref().is_some_and(|cursor| cursor.indexed);
        match read.selection {
            Selection::Range(_) => (self.in_index_order(query), layout),
            Selection::Keyset(_) | Selection::Ticks(_) if indexed => (self.in_index_order(query), layout),
            _ => (query, layout),
        }
    }

    /// The filter is a column of the result and not a condition, so a page costs the same whatever it matches.
    pub fn select(&self, read: &Read) -> (String, Layout) {
        let table = self.table;
        let mut layout = Layout { is_tagged: self.details.encoding.is_some(), ..Layout::default() };
        let (mut items, mut sizes) = (Vec::new(), Vec::new());
        for (position, column) in table.columns.iter().enumerate() {
            let is_key = table.key.contains(&position);
            match (read.fetch, self.size(column).filter(|_| !is_key)) {
                (Fetch::KeyOnly, _) if !is_key => continue,
                (Fetch::UpTo(bytes), Some(size)) => {
                    items.push(format!("CASE WHEN {size} <= {bytes} THEN {} END", self.printed(column, false)));
                    sizes.push(format!("COALESCE({size}, 0)"));
                }
                _ => items.push(self.printed(column, is_key)),
            }
            layout.columns.push(position);
        }
        let mut add = |item: Option<String>| {
            items.push(item?);
            Some(items.len() - 1)
        };
        let cursor = table.cursor.as_ref().map(|cursor| &cursor.column);
        let by_window = matches!(read.selection, Selection::Keyset(_) | Selection::Ticks(_) | Selection::Unordered(_));
        let names_writer = self.dialect == Dialect::Postgres
            && !table.source.is_view
            // A child can be a foreign table, or a compressed chunk, which has no `xmin`.
            && !table.source.gathers_children()
            && !self.details.hides_writers
            && !matches!(read.selection, Selection::Range(_));
        layout.size = add((!sizes.is_empty()).then(|| total(&sizes, self.dialect)));
        let in_time = cursor.zip(read.until.as_ref()).map(|(cursor, until)| {
            format!("({} > {}) IS NOT TRUE", self.column(&cursor.name), self.cursor_literal(until))
        });
        let conditions: Vec<_> = self.belongs().into_iter().chain(in_time).collect();
        layout.belongs = add((!conditions.is_empty()).then(|| all_of(conditions)));
        layout.cursor = add(cursor.filter(|_| by_window).map(|cursor| self.column(&cursor.name).to_string()));
        layout.writer = add(names_writer.then(|| self.column("xmin").to_string()));
        let start = (read.stamp_start && self.dialect == Dialect::Postgres).then_some(STATEMENT_START);
        layout.clock = add(read.stamp.then(|| self.clock_after_snapshot()).or(start.map(str::to_owned)));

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
            _ if read.limit.is_some() && self.sorts_documents() => self.sorted_apart(&condition, &order, &limit),
            _ => format!("{} WHERE {condition} ORDER BY {}{limit}", self.from(), list(&order)),
        };
        (format!("SELECT {} FROM {rows}", list(items)), layout)
    }

    fn among(&self, keys: &[Key]) -> String {
        let is_possible = |kind: &Kind, part: &[u8]| match kind {
            // Its text need not be UTF-8 by the strict rules.
            Kind::Text { .. } if self.dialect.is_mysql() => true,
            _ => is_value_of(kind, self.dialect, part) || Inexact::parse(kind, part).is_some(),
        };
        let key_columns = || self.table.key_columns().map(|column| &column.source);
        let keys = keys
            .iter()
            .filter(|key| key_columns().zip(key.parts()).all(|(column, part)| is_possible(&column.kind, part)));
        let columns: Vec<_> = key_columns().map(|column| self.matched(column)).collect();
        any_key(&columns, &keys.map(|key| self.key_literals(key)).collect::<Vec<_>>())
    }

    /// Whether MySQL would sort a page with its JSON and spatial values in the sort buffer, which one can outgrow.
    /// No index gives the order of an ENUM as text, or of a TEXT or BLOB, which is indexed by a prefix.
    fn sorts_documents(&self) -> bool {
        let is_sorted = |column: &SpecColumn| {
            matches!(column.source.kind, Kind::Text { length: None, .. }) || column.source.declared.ends_with("blob")
        };
        self.dialect == Dialect::MySql
            && self.table.key_columns().any(is_sorted)
            && self.table.source.columns.iter().any(|column| matches!(column.kind, Kind::Json { .. } | Kind::Bytes))
            && self.table.key_is_enforced()
    }

    /// Sorts the keys alone, and then joins their rows to them.
    fn sorted_apart(&self, condition: &str, order: &[KeyColumn<'_>], limit: &str) -> String {
        let key: Vec<_> = self.table.key_columns().map(|column| self.matched(&column.source)).collect();
        let items = key.iter().chain(order).enumerate().map(|(n, item)| format!("{item} AS rowtide_{n}"));
        let joined = all_of(key.iter().enumerate().map(|(n, column)| format!("{column} = rowtide_{n}")));
        let sorted = list((key.len()..key.len() + order.len()).map(|n| format!("rowtide_{n}")));
        format!(
            "(SELECT {} FROM {from} WHERE {condition} ORDER BY {sorted}{limit}) rowtide_page \
             STRAIGHT_JOIN {from} ON {joined} ORDER BY {sorted}",
            list(items),
            from = self.from()
        )
    }

    fn clock_after_snapshot(&self) -> String {
        match self.dialect {
            Dialect::Postgres => format!("(SELECT {})", self.dialect.now()),
            // Unlike NOW(), it is read for each row.
            _ => "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', SYSDATE(6))".into(),
        }
    }

    fn printed_key(&self) -> String {
        list(self.table.key_columns().map(|column| self.printed(column, true)))
    }

    pub fn nth_key(&self, range: &KeyRange, n: u64) -> String {
        let (key, order) = (self.printed_key(), list(self.key()));
        self.in_index_order(format!(
            "SELECT {key} FROM {} WHERE {} ORDER BY {order} LIMIT 1 OFFSET {}",
            self.from(),
            self.in_range(range),
            n.saturating_sub(1)
        ))
    }

    pub fn last_key(&self, range: &KeyRange) -> String {
        let rows = format!("FROM {} WHERE {}", self.from(), self.in_range(range));
        let order = list(self.key().iter().map(|column| format!("{column} DESC")));
        self.in_index_order(format!(
            "SELECT {}, (SELECT COUNT(*) {rows}) {rows} ORDER BY {order} LIMIT 1",
            self.printed_key()
        ))
    }

    pub fn nth_cursor(&self, cursor: &Column, window: &Window, n: u64) -> String {
        let (column, condition) = (self.column(&cursor.name), self.in_window(cursor, window));
        self.in_index_order(format!(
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
        // The key is only shown, so MySQL's may be inexact. PostgreSQL would fail to send such a one.
        let shown = if self.details.encoding.is_some() { self.printed_key() } else { list(&key) };
        format!(
            "SELECT {shown} FROM {} WHERE {} GROUP BY {} HAVING COUNT(*) > 1 OR {null} LIMIT 1",
            self.from(),
            self.in_range(range),
            list(&key)
        )
    }

    pub fn digest(&self, range: &KeyRange, of: DigestOf) -> Option<String> {
        let digested = |column: &'a SpecColumn| {
            let value = self.value(column);
            let exact = Exactness::of(self.dialect, &column.source, &value).map(|exactness| exactness.digested());
            Digested { value: exact.unwrap_or(value), kind: &column.source.kind, spelt_as: &column.source.kind }
        };
        let columns: Vec<_> = match of.scope {
            Scope::Keys => self.table.key_columns().map(digested).collect(),
            Scope::Rows => self.table.columns.iter().map(digested).collect(),
        };
        let condition = all_of(std::iter::once(self.in_range(range)).chain(self.belongs()));
        digest_query(self.dialect, &columns, of, &format!("{} WHERE {condition}", self.from()))
    }

    pub fn cursor_index(&self) -> Option<String> {
        let (cursor, source) = (&self.table.cursor.as_ref()?.column, &self.table.source);
        let name = |column: &str| self.dialect.name(column).to_string();
        let columns = list(self.keyset(
            cursor,
            name(&cursor.name),
            self.table.key_columns().map(|column| name(&column.source.name)).collect(),
        ));
        let table = self.dialect.table(&source.name);
        Some(match self.dialect {
            Dialect::Postgres if source.is_partitioned => format!("CREATE INDEX ON {table} ({columns});"),
            Dialect::Postgres => format!("CREATE INDEX CONCURRENTLY ON {table} ({columns});"),
            _ => format!("CREATE INDEX rowtide_cursor ON {table} ({columns});"),
        })
    }
}

/// Selects the position of each window that holds a row. Unlike `EXISTS`, the order keeps each part on its index.
pub(super) fn occupied(
    dialect: Dialect,
    windows: &[(Arc<TableSpec>, Window)],
    details_of: impl Fn(&TableName) -> Arc<TableDetails>,
) -> String {
    let parts = windows.iter().enumerate().filter_map(|(position, (table, window))| {
        let (queries, cursor) =
            (Queries::new(dialect, table, details_of(table.name())), &table.cursor.as_ref()?.column);
        let (from, condition, order) =
            (queries.from(), queries.in_window(cursor, window), queries.column(&cursor.name));
        Some(format!("(SELECT {position} AS n FROM {from} WHERE {condition} ORDER BY {order} LIMIT 1)"))
    });
    let impatiently = match dialect {
        Dialect::Postgres => "SET LOCAL enable_sort = off; SET LOCAL lock_timeout = '50ms'; SELECT",
        Dialect::MariaDb => "SET STATEMENT lock_wait_timeout = 0 FOR SELECT",
        _ => "SELECT /*+ SET_VAR(lock_wait_timeout = 1) */",
    };
    format!("{impatiently} n FROM ({}) occupied", parts.collect::<Vec<_>>().join(" UNION ALL "))
}

#[inline]
pub(super) fn decode_selected<'c>(dialect: Dialect, is_tagged: bool, kind: &Kind, printed: &'c [u8]) -> Cow<'c, [u8]> {
    if is_tagged && Encoding::applies_to(kind) { Encoding::decode(printed) } else { decode(dialect, kind, printed) }
}

/// A user's SQL as one operand. The line break ends any comment in it.
pub(crate) fn enclosed(sql: &str) -> String {
    format!("({sql}\n)")
}

/// A balanced sum, as a server's stack is too small for a chain of a thousand terms.
fn total(terms: &[String], dialect: Dialect) -> String {
    match terms {
        [term] if dialect == Dialect::Postgres => format!("{term}::bigint"),
        [term] => term.clone(),
        _ => {
            let (left, right) = terms.split_at(terms.len() / 2);
            format!("({} + {})", total(left, dialect), total(right, dialect))
        }
    }
}
