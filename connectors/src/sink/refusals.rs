//! What becomes of a row that the server refused, and which column is to blame.

use rowtide_pipeline::Result;
use rowtide_schemas::{Record, Row};

use super::confirm::RowsNotKept;
use super::encode::{EncodedRow, Form, Misfits, Remedy};
use super::statements::Refused;
use super::write::Transaction;
use crate::sql::Fault;

impl Transaction<'_> {
    /// Rejects each row, unless it can be written with the NULLs that `misfit` rules allow.
    pub async fn reject(&mut self, refused: Vec<Refused<&EncodedRow<'_>>>, found: &mut RowsNotKept) -> Result<()> {
        let table = self.table;
        let converter = |position: &usize| &table.mapping.columns[*position].converter;
        for (row, fault, words) in refused {
            if fault != Fault::Value {
                self.outcome.rejected.push(table.rejection(row.record, None, words, Remedy::Waiting));
                continue;
            }
            let with_rule: Vec<_> = row.doubtful.iter().copied().filter(|at| converter(at).nulls_misfits()).collect();
            let misfits = self.culprits(row.record, &with_rule).await?;
            if !misfits.is_empty() {
                let misfits = misfits.into_iter().map(|position| (position, words.clone()));
                found.misfits.insert(row.record.key.clone(), misfits.collect());
                continue;
            }
            let column = match (self.column_quoted_in(&words), &row.doubtful[..]) {
                (Some(quoted), _) => Some(quoted),
                (None, [only]) => Some(*only),
                (None, several) => {
                    let nullable: Vec<_> = several.iter().copied().filter(|at| converter(at).target.nullable).collect();
                    self.culprits(row.record, &nullable).await?.first().copied()
                }
            };
            self.outcome.rejected.push(table.rejection(row.record, column, words, Remedy::Person));
        }
        Ok(())
    }

    /// Those of the `suspects` whose value the server refuses, found by sending the row with NULL for the others.
    async fn culprits(&mut self, record: &Record, suspects: &[usize]) -> Result<Vec<usize>> {
        let mut culprits = Vec::new();
        if suspects.is_empty() || self.is_refused_without(record, suspects).await? {
            return Ok(culprits);
        }
        for suspect in suspects {
            let others: Vec<_> = suspects.iter().copied().filter(|other| other != suspect).collect();
            if others.is_empty() || self.is_refused_without(record, &others).await? {
                culprits.push(*suspect);
            }
        }
        Ok(culprits)
    }

    async fn is_refused_without(&mut self, record: &Record, nulls: &[usize]) -> Result<bool> {
        let cells = record.row.iter().flat_map(Row::cells).enumerate();
        let row = Row::from_cells(cells.map(|(position, cell)| cell.filter(|_| !nulls.contains(&position))));
        let record = Record { row: Some(row), ..record.clone() };
        let encoded = self.table.encode(&[&record], Form::Tuples, &Misfits::new(), &mut Vec::new());
        let Some(row) = encoded.rows.first() else { return Ok(true) };
        let (table, limit) = (self.table, self.session.facts.statement_bytes);
        // A row that went in pieces can be too long for one statement, and the server would drop the connection.
        if row.span.len() + 3 + table.upsert.insert.bytes() > limit {
            return Ok(true);
        }
        let refusal = self.rehearse(&table.upsert.insert.around(&encoded, &[&[row]])).await?;
        Ok(matches!(refusal, Some((Fault::Value, _))))
    }

    /// The last column whose name stands in quotes in the server's words. It only labels the parked row.
    fn column_quoted_in(&self, words: &str) -> Option<usize> {
        let is_quote = |mark: char| "'`\"«»„“”".contains(mark);
        let last_mention = |name: &str| {
            let is_quoted = |at: &usize| {
                words[..*at].ends_with(|mark| is_quote(mark) || mark == '.')
                    && words[at + name.len()..].starts_with(is_quote)
            };
            words.rmatch_indices(name).map(|(at, _)| at).find(is_quoted)
        };
        let columns =
            self.table.mapping.written().filter(|(_, column)| column.converter.target.name != self.table.name.name);
        let mentions =
            columns.filter_map(|(position, column)| Some((last_mention(&column.converter.target.name)?, position)));
        mentions.max().map(|(_, position)| position)
    }
}
