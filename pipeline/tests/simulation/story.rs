//! For tests that tell a story of their own, in which nothing goes wrong by chance.

use std::time::Duration;

use rowtide_pipeline::{Class, Role, TableReport};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::checks::Violation;
use crate::link::Link;
use crate::run::{Command, execute, play, until};
use crate::scenario::Scenario;
use crate::world::Shared;

const PATIENCE: Duration = Duration::from_secs(200);

/// The first promise that is broken while `story` is told. One that does not end breaks `NeverEqual`.
pub fn outcome_of(scenario: Scenario, story: impl AsyncFnOnce(&Shared)) -> Option<(Violation, String)> {
    let calmly = async |world: &Shared| {
        world.lock().stormy = false;
        story(world).await;
    };
    play(&scenario, false, PATIENCE, calmly).violation
}

#[track_caller]
pub fn tell(scenario: Scenario, story: impl AsyncFnOnce(&Shared)) {
    assert_eq!(outcome_of(scenario, story), None);
}

impl Link {
    /// Runs `command` until `story` has been told. It must then stop without an error.
    pub async fn beside(&self, command: Command, story: impl Future<Output = ()>) {
        let run = async {
            let error = execute(self, command).await.err();
            assert_eq!(error.filter(|error| error.class != Class::Interrupted), None);
        };
        let tell = async {
            story.await;
            self.signal.cancel();
        };
        tokio::join!(biased; run, tell);
    }
}

/// The same in a new process.
pub async fn beside(world: &Shared, command: Command, story: impl Future<Output = ()>) {
    Link::new(world, CancellationToken::new()).beside(command, story).await;
}

/// Runs `sync --once`, and gives its report on the first table.
pub async fn sync_once(world: &Shared) -> TableReport {
    let link = Link::new(world, CancellationToken::new());
    execute(&link, Command::Sync(Role::Once)).await.expect("it ends").remove(0)
}

/// Returns within a millisecond of the row's arrival in the first table.
pub async fn arrival(world: &Shared, id: u32) {
    while !world.lock().target.tables[0].rows.contains_key(&id) {
        sleep(Duration::from_millis(1)).await;
    }
}

pub async fn until_equal(world: &Shared) {
    until(world, |world| world.undelivered(0, |_| true).is_none()).await;
}
