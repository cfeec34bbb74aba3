//! Backing the target up, and later putting the backup in its place under running processes.

use std::collections::BTreeMap;

use rowtide_pipeline::Incarnation;

use crate::planted::Bug;
use crate::rounds::GroupRow;
use crate::run::during_the_storm;
use crate::sink::TargetTable;
use crate::store::Stored;
use crate::world::{Shared, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Restore {
    pub method: Method,
    /// Otherwise the state lives elsewhere, and stays as it is.
    pub with_state: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The server restarts on older files, or fails over to a replica that was behind.
    Files,
    /// The server keeps running, and its tables are made anew.
    Dump,
}

impl Restore {
    /// Whether no offset can be ahead of the rows afterwards. A dump leaves a moment in which a holder can still save.
    fn takes_offsets_back(self) -> bool {
        self.method == Method::Files && self.with_state
    }
}

pub struct Backup {
    target: Vec<TargetTable>,
    group: GroupRow,
    store: Stored,
    first_offsets: BTreeMap<usize, i64>,
}

pub async fn back_up_and_restore(world: Shared, restore: Restore) {
    // A known limit: while a table's indexes are being built, the engine takes a table that is made anew for its
    // own doing.
    let can_be_noticed = |world: &World| restore.method == Method::Files || !world.store.may_build_indexes();
    let can_be_backed_up = |world: &World| {
        world.store.all_are_bound() && (!restore.with_state || !world.scenario.consumes() || can_be_noticed(world))
    };
    if !during_the_storm(&world, can_be_backed_up).await {
        return;
    }
    let backup = world.lock().back_up();
    if during_the_storm(&world, can_be_noticed).await {
        world.lock().restore(backup, restore);
    }
}

impl World {
    pub fn back_up(&mut self) -> Backup {
        self.note(format_args!("the target is backed up"));
        Backup {
            target: self.target.tables.clone(),
            group: self.rounds.row.clone(),
            store: self.store.clone(),
            first_offsets: self.witness.first_offsets.clone(),
        }
    }

    pub fn restore(&mut self, backup: Backup, restore: Restore) {
        self.note(format_args!("the target is restored: {restore:?}"));
        self.target.tables = backup.target;
        self.restore_group(backup.group);
        if restore.with_state {
            self.store = backup.store;
            self.witness.first_offsets = backup.first_offsets;
        }
        if restore.method == Method::Files {
            self.runs.target += 1;
            self.runs.store += u32::from(restore.with_state);
        }
        self.target.generation += u32::from(restore.method == Method::Dump);
        if !restore.takes_offsets_back() {
            self.witness.excused_through = self.source.commits;
        }
        self.witness.restores += 1;
    }

    pub fn target_incarnation(&self) -> Incarnation {
        if self.scenario.bug == Some(Bug::TargetHidesItsRestore) {
            return Incarnation::default();
        }
        // A restart that the state shares is the store's to show.
        let run = self.runs.target - self.runs.store;
        Incarnation { table: self.target.generation.to_string(), run: run.to_string() }
    }
}
