//! The source's address leads for a while to another server, or to the same database in another role.

use parking_lot::Mutex;
use rowtide_pipeline::{Class, Error, Result};
use tokio::time::sleep;

use crate::planted::Bug;
use crate::run::during_the_storm;
use crate::source::{Committed, SourceTable};
use crate::world::{Shared, Values, World};

/// The value of every row of the stranger. The real source has none below one.
pub const STRANGERS_VALUE: i64 = -1;

/// Who answers at the source's address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Primary,
    /// It has the same rows, but shows no open transactions.
    Standby,
    /// It has another identity, and other rows in tables of the same names.
    Stranger,
}

/// The standing that a process has accepted, as in `connectors/src/source/pin.rs`.
#[derive(Default)]
pub struct Pin(Mutex<Option<Pinned>>);

struct Pinned {
    standing: Standing,
    has_changed: bool,
}

impl Pin {
    pub fn has_changed(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|pinned| pinned.has_changed)
    }

    pub fn forget(&self) {
        *self.0.lock() = None;
    }

    pub fn accept(&self, standing: Standing) {
        *self.0.lock() = Some(Pinned { standing, has_changed: false });
    }

    /// Once it has met another standing, it fails until it is forgotten.
    pub fn check(&self, world: &World) -> Result<()> {
        let standing = world.source.standing;
        let Some(pinned) = &mut *self.0.lock() else { return Ok(()) };
        pinned.has_changed |= pinned.standing != standing && world.scenario.bug != Some(Bug::SourceNotPinned);
        if pinned.has_changed {
            return Err(Error::new(Class::Refused, "the source is no longer the server that this run began with"));
        }
        Ok(())
    }
}

pub async fn change_the_source(world: Shared, standing: Standing) {
    // A table that has never been synced would rightly take the stranger for its source.
    if !during_the_storm(&world, |world| world.store.all_are_bound()).await {
        return;
    }
    world.lock().set_standing(standing);
    let stay = world.lock().millis(1..3_000);
    sleep(stay).await;
    world.lock().set_standing(Standing::Primary);
}

impl World {
    pub fn set_standing(&mut self, standing: Standing) {
        self.note(format_args!("the source's address leads to the {standing:?}"));
        self.source.standing = standing;
        self.runs.source += 1;
        if standing == Standing::Stranger {
            let values = Values { stamp: self.source_clock().0 / self.scenario.tick(), value: STRANGERS_VALUE };
            let row = Committed { values, deleted: false, commit: 0 };
            let rows = (0..self.scenario.keys).step_by(2).map(|id| (id, row)).collect();
            self.source.strangers_table = SourceTable { rows, ..SourceTable::default() };
        }
    }
}
