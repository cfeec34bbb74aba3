//! Which table brings the rows of a table that inherits from another.
//!
//! A child that is synced itself brings its own rows. Any other child's rows come with its parent, which is said to
//! *gather* them. That is noted in the parent's id, so a change to it backfills and compares the parent again. The id
//! lists only the children that are synced apart, so a further gathered child, such as a new chunk, changes nothing.

use crate::catalog::TableInfo;

const GATHERS: &str = " with children except ";

impl TableInfo {
    /// The id that the source gave it.
    pub fn own_id(&self) -> &str {
        self.id.split_once(GATHERS).map_or(&self.id, |(id, _)| id)
    }

    /// Whether its rows include those of tables that inherit from it.
    pub fn gathers_children(&self) -> bool {
        self.id.contains(GATHERS)
    }

    /// If it gathers children, the ids of the descendants that it leaves out, together with their own descendants.
    pub fn children_apart(&self) -> impl Iterator<Item = &str> {
        self.id.split_once(GATHERS).into_iter().flat_map(|(_, ids)| ids.split_terminator(','))
    }
}

/// Marks the `tables` that have a child which is not among `apart`. `inheritance` pairs parents with children, by id.
pub(crate) fn gather_children(tables: &mut [TableInfo], inheritance: &[(String, String)], apart: &[String]) {
    let mut children = std::collections::HashMap::<_, Vec<_>>::new();
    for (parent, child) in inheritance {
        children.entry(parent.as_str()).or_default().push(child);
    }
    for table in tables {
        let mut todo = children.get(table.id.as_str()).cloned().unwrap_or_default();
        let mut left_out = std::collections::BTreeSet::new();
        let mut gathers = false;
        while let Some(child) = todo.pop() {
            if apart.contains(child) {
                left_out.insert(child.as_str());
            } else {
                gathers = true;
                todo.extend(children.get(child.as_str()).into_iter().flatten());
            }
        }
        if gathers {
            table.id = format!("{}{GATHERS}{}", table.id, Vec::from_iter(left_out).join(","));
            table.is_partitioned = true;
        }
    }
}
