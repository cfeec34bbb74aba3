//! One run: a storm of writes and faults, then calm, in which the target must become equal.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use rowtide_pipeline::{
    Engine, Repair, ReplayFrom, Result, Role, Servers, TableReport, replay, retry_parked_rows, sync, verify,
};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::change_log::drop_the_slot;
use crate::checks::Violation;
use crate::failover::change_the_source;
use crate::group::move_the_group;
use crate::link::Link;
use crate::restore::back_up_and_restore;
use crate::scenario::{Scenario, Upheaval, pick};
use crate::workload::{populate, session, step_the_clock, strain_the_servers};
use crate::world::{Shared, World, table_of};

/// Simulated time for catching up after the storm.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub struct Ending {
    pub violation: Option<(Violation, String)>,
    pub trace: Vec<String>,
}

impl Ending {
    pub fn broken(self) -> Option<Violation> {
        self.violation.map(|(violation, _)| violation)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Command {
    Sync(Role),
    Replay,
    Retry,
    Repair,
}

pub fn simulate(scenario: &Scenario, traced: bool) -> Ending {
    play(scenario, traced, PATIENCE, async |world| storm_and_calm(world, scenario).await)
}

/// Runs `story` in a new world, until it ends, a promise is broken, or the `patience` after the storm is up.
pub fn play(scenario: &Scenario, traced: bool, patience: Duration, story: impl AsyncFnOnce(&Shared)) -> Ending {
    if crate::fails_fast() {
        crate::exit_at_the_first_panic();
    }
    fastrand::seed(scenario.seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    LocalSet::new().block_on(&runtime.expect("a runtime"), async {
        let world = Shared::new(World::new(scenario.clone(), traced).into());
        let broken = world.lock().broken.clone();
        let run = broken.run_until_cancelled(story(&world));
        if timeout(scenario.storm + patience, run).await.is_err() {
            let world = &mut *world.lock();
            let detail = difference(world).or_else(|| parked(world));
            world.fail(Violation::NeverEqual, detail.unwrap_or("a process never ended".into()));
        }
        let world = &mut *world.lock();
        Ending { violation: world.violation.take(), trace: world.trace.take().unwrap_or_default() }
    })
}

async fn storm_and_calm(world: &Shared, scenario: &Scenario) {
    populate(&mut world.lock());
    let (calm, end) = (CancellationToken::new(), CancellationToken::new());
    let mut passing: Vec<_> =
        (0..scenario.sessions).map(|number| spawn_local(session(world.clone(), number))).collect();
    spawn_local(step_the_clock(world.clone()));
    let lasting = spawn_local(keep_running(world.clone(), end.clone(), some_sync));
    passing.extend((1..scenario.syncs).map(|_| spawn_local(keep_running(world.clone(), calm.clone(), some_sync))));
    passing.extend(scenario.jobs.then(|| spawn_local(keep_running(world.clone(), calm.clone(), some_job))));
    passing.extend(scenario.strained.then(|| spawn_local(strain_the_servers(world.clone()))));
    passing.extend(scenario.loses_slot.then(|| spawn_local(drop_the_slot(world.clone()))));
    passing.extend(scenario.consumes().then(|| spawn_local(move_the_group(world.clone()))));
    passing.extend(scenario.upheaval.map(|upheaval| match upheaval {
        Upheaval::Target(restore) => spawn_local(back_up_and_restore(world.clone(), restore)),
        Upheaval::Source(standing) => spawn_local(change_the_source(world.clone(), standing)),
    }));

    sleep(scenario.storm).await;
    world.lock().stormy = false;
    world.lock().note(format_args!("the storm is over"));
    calm.cancel();
    for task in passing {
        task.await.expect("no panic");
    }
    if scenario.has_group && !scenario.group_parks {
        world.lock().target.is_narrow = false;
    }
    let clock_lost = world.lock().witness.clock_lost;
    sleep(clock_lost).await;
    until(world, |world| world.target.stragglers == 0 && difference(world).is_none()).await;

    // A person mends the target, and has the parked rows sent again.
    world.lock().target.is_narrow = false;
    while parked(&world.lock()).is_some() {
        process(world, Command::Retry, &end).await;
        sleep(scenario.poll).await;
    }
    end.cancel();
    lasting.await.expect("no panic");
    // The two sides may have been equal by chance, with an older write still on its way.
    while difference(&world.lock()).is_some() {
        process(world, Command::Sync(Role::Once), &CancellationToken::new()).await;
        sleep(scenario.poll).await;
    }
    // No run may pass for never having promised anything.
    while scenario.has_group && world.lock().rounds.promises == 0 {
        process(world, Command::Sync(Role::Once), &CancellationToken::new()).await;
    }
}

fn difference(world: &World) -> Option<String> {
    (0..world.scenario.tables).find_map(|table| world.undelivered(table, |_| true))
}

fn parked(world: &World) -> Option<String> {
    world.store.tables.iter().find_map(|table| table.parked.values().next()).map(|row| format!("{row:?} is parked"))
}

pub async fn until(world: &Shared, holds: impl Fn(&World) -> bool) {
    while !holds(&world.lock()) {
        sleep(Duration::from_millis(100)).await;
    }
}

/// Waits for some moment at which `holds`. False if the storm ends first.
pub async fn during_the_storm(world: &Shared, holds: impl Fn(&World) -> bool) -> bool {
    let longest = world.lock().scenario.storm.as_millis() as u64 / 2;
    let wait = world.lock().millis(1..longest);
    sleep(wait).await;
    until(world, |world| !world.stormy || holds(world)).await;
    world.lock().stormy
}

fn some_sync(world: &mut World) -> Command {
    let role = pick(&mut world.rng, [Role::Follow, Role::Follow, Role::Follow, Role::Once, Role::Once, Role::Backfill]);
    Command::Sync(if world.stormy { role } else { Role::Follow })
}

fn some_job(world: &mut World) -> Command {
    let thorough = if world.scenario.compares { Command::Repair } else { Command::Replay };
    pick(&mut world.rng, [Command::Replay, Command::Retry, thorough])
}

/// Starts one process after another, as a service manager would.
async fn keep_running(world: Shared, stop: CancellationToken, choose: fn(&mut World) -> Command) {
    loop {
        let wait = world.lock().millis(1..400);
        if stop.run_until_cancelled(sleep(wait)).await.is_none() {
            return;
        }
        let command = choose(&mut world.lock());
        process(&world, command, &stop).await;
    }
}

async fn process(world: &Shared, command: Command, stop: &CancellationToken) {
    let link = Link::new(world, stop.child_token());
    let commits = world.lock().source.commits;
    let restores = world.lock().witness.restores;
    world.lock().note(format_args!("process {} starts {command:?}", link.process));
    let outcome = link.crash.run_until_cancelled(execute(&link, command)).await;

    let world = &mut *world.lock();
    world.note(format_args!("process {} ends with {outcome:?}", link.process));
    match (outcome, command) {
        (None, _) if world.rng.bool() => world.store.dismiss_process(link.process),
        (None, _) => {}
        (Some(Err(error)), Command::Sync(Role::Follow)) if !link.signal.is_cancelled() => {
            world.fail(Violation::EngineFailed, format!("sync gave up: {error}"));
        }
        (Some(Err(error)), _) => world.check_error(&error),
        (Some(Ok(reports)), _) => {
            for report in reports {
                match (report.error, command) {
                    (Some(error), _) => world.check_error(&error),
                    // A restore can come after the run's last look at the target.
                    (None, Command::Sync(Role::Once)) if restores == world.witness.restores => {
                        world.check_once(table_of(&report.name), commits);
                    }
                    (None, _) => {}
                }
            }
        }
    }
}

/// Boxed, as an unoptimised build copies a future on the stack at every level, and the engine's are large.
pub fn execute(link: &Link, command: Command) -> LocalBoxFuture<'_, Result<Vec<TableReport>>> {
    Box::pin(start_and_run(link, command))
}

pub async fn start(link: &Link) -> Result<Arc<Engine>> {
    let mut settings = link.world.lock().scenario.settings();
    if link.world.lock().scenario.group_is_switched {
        settings.consistent = !link.world.lock().mishap(300);
    }
    let models = Arc::new(link.clone());
    Engine::connect(Servers::new(models.clone(), models.clone(), models), settings, &link.signal).await
}

async fn start_and_run(link: &Link, command: Command) -> Result<Vec<TableReport>> {
    let engine = &start(link).await?;
    match command {
        Command::Sync(role) => sync(engine, role).await,
        Command::Replay => {
            let back = link.world.lock().millis(0..2_000);
            let since = link.world.lock().source_clock().minus(back);
            replay(engine, ReplayFrom::Time(since), None, |_, _| ()).await
        }
        Command::Retry => retry_parked_rows(engine).await,
        Command::Repair => verify(engine, Repair::Yes, 0).await.map(|_| Vec::new()),
    }
}
