//! Finds the new rows whose parents have not arrived. One query for the parents saves a failed insert for each row.

use std::collections::{BTreeMap, HashSet};

use rowtide_pipeline::Result;

use super::encode::{Encoded, EncodedRow};
use super::mapping::Parent;
use super::read::Projection;
use super::statements::{Refused, keys_of};
use super::write::Transaction;
use crate::sql::{Fault, all_of, list};

const PARENTS_AT_ONCE: usize = 200;

impl Transaction<'_> {
    /// Some or all of the `rows` that a foreign key would refuse.
    pub async fn orphans<'e, 'r>(
        &mut self,
        encoded: &Encoded<'_>,
        rows: &[&'e EncodedRow<'r>],
    ) -> Result<Vec<Refused<&'e EncodedRow<'r>>>> {
        let table = self.table;
        // The server lets a row that is there keep a parent that is not.
        let stored = self.stored_rows(&keys_of(rows), Projection::Versions).await?;
        let mut new: Vec<_> = rows.iter().copied().filter(|row| !stored.contains_key(&row.record.key)).collect();
        let mut refused = Vec::new();
        // In the table itself, the parent may be another row of the batch.
        for parent in table.mapping.parents.iter().filter(|parent| parent.own_columns.is_none()) {
            let orphans = self.lacking(parent, &new).await?;
            let Some(first) = orphans.first() else { continue };
            // One of them is sent, which shows that the key is enforced and gives the server's words.
            let refusal = self.rehearse(&table.upsert.insert.around(encoded, &[&[first]])).await?;
            if let Some((Fault::Reference, words)) = refusal {
                let keys: HashSet<_> = keys_of(&orphans).into_iter().collect();
                new.retain(|row| !keys.contains(&row.record.key));
                refused.extend(orphans.into_iter().map(|row| (row, Fault::Reference, words.clone())));
            }
        }
        Ok(refused)
    }

    /// Those of `rows` that name a row which `parent` lacks.
    async fn lacking<'e, 'r>(
        &mut self,
        parent: &Parent,
        rows: &[&'e EncodedRow<'r>],
    ) -> Result<Vec<&'e EncodedRow<'r>>> {
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            if let Some(condition) = self.condition(parent, row) {
                children.entry(condition).or_default().push(*row);
            }
        }
        let mut orphans = Vec::new();
        for children in children.into_iter().collect::<Vec<_>>().chunks(PARENTS_AT_ONCE) {
            let exists =
                |(condition, _): &(String, _)| format!("EXISTS (SELECT 1 FROM {} WHERE {condition})", parent.table);
            let reply = match self.try_change(format!("SELECT {}", list(children.iter().map(exists)))).await {
                Ok(Ok(reply)) => reply,
                Ok(Err(_)) => continue,
                // The user may not read the parents.
                Err(error) if error.is_about_one_table() => return self.undo().await.map(|()| Vec::new()),
                Err(error) => return Err(error),
            };
            let answers = reply.only_row()?;
            let lacking = children.iter().enumerate().filter(|(position, _)| !answers.flag(*position));
            orphans.extend(lacking.flat_map(|(_, (_, rows))| rows));
        }
        Ok(orphans)
    }

    /// True of the row's parent. `None` if it names none, or if `=` might not compare as the foreign key does.
    fn condition(&self, parent: &Parent, row: &EncodedRow<'_>) -> Option<String> {
        let mapping = &self.table.mapping;
        let equal = |(position, name): (&usize, _)| {
            let column = Some(&mapping.columns[*position])
                .filter(|column| mapping.flavor.behaviour().foreign_keys_need_equal_types || !column.respells)?;
            let fitted = column.converter.fit(row.record.row.as_ref()?.cells().nth(*position)?).ok()??;
            Some(format!("{name} = {}", mapping.dialect.literal(&column.converter.target, &fitted.value)))
        };
        parent.columns.iter().zip(&parent.names).map(equal).collect::<Option<Vec<_>>>().map(all_of)
    }
}
