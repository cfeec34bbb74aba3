//! Which refused rows wait for which: for a unique value that the other still holds, or for the other as their parent.
//!
//! This only orders the attempts, so that a chain takes one pass and not a pass for each row. The server has the last
//! word, and a dependency that is missed costs only time.

use std::collections::HashMap;

use rowtide_pipeline::Result;
use rowtide_schemas::Record;

use super::encode::EncodedRow;
use super::mapping::Mapping;
use super::read::{Projection, StoredRow};
use super::statements::Refused;
use super::write::Transaction;
use crate::sql::Fault;

/// The values of some columns, each in its one spelling.
type Values = Vec<Option<Vec<u8>>>;

/// For each row, by position, the rows that wait for it.
pub(super) struct Dependencies(Vec<Vec<usize>>);

impl Transaction<'_> {
    pub async fn dependencies(&mut self, refused: &[Refused<&EncodedRow<'_>>]) -> Result<Dependencies> {
        let mapping = &self.table.mapping;
        let mut dependencies = Dependencies(vec![Vec::new(); refused.len()]);
        if refused.len() < 2 {
            return Ok(dependencies);
        }
        let records = || refused.iter().map(|(row, ..)| row.record);
        let wanted = |fault: Fault, columns: &[usize]| -> Vec<_> {
            refused
                .iter()
                .map(|(row, own, _)| (*own == fault).then(|| new_values(mapping, row.record, columns)))
                .collect()
        };
        for link in &mapping.parents {
            let Some(parent_columns) = &link.own_columns else { continue };
            let offered = records().map(|record| Some(new_values(mapping, record, parent_columns)));
            dependencies.link(&wanted(Fault::Reference, &link.columns), offered);
        }
        if refused.iter().all(|(_, fault, _)| *fault != Fault::Duplicate) {
            return Ok(dependencies);
        }
        let stored =
            self.stored_rows(&records().map(|record| &record.key).collect::<Vec<_>>(), Projection::Values).await?;
        let mut link_by = |columns: &[usize]| {
            let offered = records().map(|record| Some(old_values(mapping, stored.get(&record.key)?, columns)));
            dependencies.link(&wanted(Fault::Duplicate, columns), offered)
        };
        if mapping.unique.iter().map(|columns| link_by(columns)).sum::<usize>() == 0 {
            // The index is over an expression or a generated column. Any value that passes to another row may be the one.
            for (position, _) in mapping.written() {
                link_by(&[position]);
            }
        }
        Ok(dependencies)
    }
}

fn new_values(mapping: &Mapping, record: &Record, columns: &[usize]) -> Values {
    let value = |position: &usize| {
        let converter = &mapping.columns[*position].converter;
        let fitted = converter.fit(record.row.as_ref()?.cells().nth(*position)?).ok()??;
        Some(converter.target.kind.key_form(&fitted.value).into_owned())
    };
    columns.iter().map(value).collect()
}

fn old_values(mapping: &Mapping, stored: &StoredRow, columns: &[usize]) -> Values {
    let value = |position: &usize| {
        let ((_, column), printed) = mapping.written().zip(stored.values()).find(|((own, _), _)| own == position)?;
        let kind = &column.converter.target.kind;
        Some(kind.key_form(&mapping.dialect.decode(kind, printed?)).into_owned())
    };
    columns.iter().map(value).collect()
}

impl Dependencies {
    /// Has each row wait for the one other row that has the values it wants. Returns how many then do.
    fn link(&mut self, wanted: &[Option<Values>], offered: impl Iterator<Item = Option<Values>>) -> usize {
        let mut holders = HashMap::new();
        for (position, values) in offered.enumerate() {
            if let Some(values) = values.filter(|values| values.iter().any(Option::is_some)) {
                holders.entry(values).and_modify(|holder| *holder = None).or_insert(Some(position));
            }
        }
        let mut links = 0;
        for (position, values) in wanted.iter().enumerate() {
            let holder = values.as_ref().and_then(|values| *holders.get(values)?);
            if let Some(holder) = holder.filter(|holder| *holder != position) {
                self.0[holder].push(position);
                links += 1;
            }
        }
        links
    }

    /// Every row, each after those that it waits for. Rows in or behind a cycle come last.
    pub fn blockers_first(&self) -> Vec<usize> {
        let mut blockers = vec![0_usize; self.0.len()];
        self.0.iter().flatten().for_each(|waiter| blockers[*waiter] += 1);
        let mut order: Vec<_> = (0..blockers.len()).filter(|row| blockers[*row] == 0).collect();
        let mut next = 0;
        while let Some(&row) = order.get(next) {
            for &waiter in &self.0[row] {
                blockers[waiter] -= 1;
                order.extend((blockers[waiter] == 0).then_some(waiter));
            }
            next += 1;
        }
        order.extend((0..blockers.len()).filter(|row| blockers[*row] > 0));
        order
    }

    /// Marks `rows` as stuck, and every row that waits for one that is.
    pub fn spread(&self, mut rows: Vec<usize>, is_stuck: &mut [bool]) {
        while let Some(row) = rows.pop() {
            if !std::mem::replace(&mut is_stuck[row], true) {
                rows.extend(&self.0[row]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 3 waits for 0, which waits for 2. 1 and 4 wait for each other.
    fn a_chain_and_a_cycle() -> Dependencies {
        Dependencies(vec![vec![3], vec![4], vec![0], vec![], vec![1]])
    }

    #[test]
    fn a_chain_is_ordered_from_its_free_end() {
        assert_eq!(a_chain_and_a_cycle().blockers_first(), [2, 0, 3, 1, 4]);
    }

    #[test]
    fn a_stuck_row_holds_up_only_those_behind_it() {
        let mut is_stuck = [false; 5];
        a_chain_and_a_cycle().spread(vec![0], &mut is_stuck);
        assert_eq!(is_stuck, [true, false, false, true, false]);
    }
}
