//! The source's users, and its unsteady clock.

use std::ops::Range;
use std::time::Duration;

use rowtide_pipeline::Pressure;
use tokio::time::{Instant, sleep};

use crate::heap::{BLOCKS, Tuple};
use crate::scenario::{Deleting, Stamping, pick};
use crate::source::{Committed, Transaction};
use crate::world::{Shared, Values, World};

/// A row to write, by table and id, with its stamp and whether it is deleted.
type Change = ((usize, u32), i64, bool);

/// Fills the tables with rows from long ago.
pub fn populate(world: &mut World) {
    let stamp = (world.source_clock().0 - 3_600_000_000) / world.scenario.tick();
    let (tables, keys) = (world.scenario.tables, world.scenario.keys);
    let rows = (0..tables).flat_map(|table| (0..keys).map(move |id| (table, id)));
    let changes: Vec<_> = rows.filter(|_| world.rng.u8(..4) > 0).map(|row| (row, stamp, false)).collect();
    commit(world, &changes);
}

/// Runs one transaction after another until the storm is over.
pub async fn session(world: Shared, session: usize) {
    for count in 0.. {
        let rest = world.lock().millis(1..300);
        sleep(rest).await;
        if !world.lock().stormy {
            return;
        }
        transact(&world, session, format!("{session}/{count}")).await;
    }
}

async fn transact(world: &Shared, session: usize, name: String) {
    let began = {
        let world = &mut *world.lock();
        world.note(format_args!("transaction {name} begins"));
        world.source.open.insert(session, Transaction { name: name.clone(), prepared: false, locks: Vec::new() });
        world.source_clock().0
    };
    let mut changes = Vec::new();
    dawdle(world).await;
    let statements = world.lock().rng.u8(1..=3);
    changes.extend((0..statements).filter_map(|_| write(&mut world.lock(), session, began)));
    dawdle(world).await;
    if world.lock().rng.u8(..5) == 0 {
        world.lock().note(format_args!("transaction {name} is prepared"));
        world.lock().source.open.entry(session).and_modify(|open| open.prepared = true);
        let wait = world.lock().millis(1..800);
        sleep(wait).await;
    }
    let commits = world.lock().rng.u8(..10) > 0;
    let is_logged = commits && world.lock().scenario.logs;
    let place = is_logged.then(|| world.lock().log_commit(changes.iter().map(|((row, ..), _)| *row).collect()));
    if is_logged {
        // As when it waits for a standby.
        dawdle(world).await;
    }
    let world = &mut *world.lock();
    place.into_iter().for_each(|place| world.show_commit(place));
    world.source.open.remove(&session);
    world.source.xids.end(session);
    world.note(format_args!("transaction {name} {}", if commits { "commits" } else { "rolls back" }));
    if commits {
        apply(world, &changes);
    }
}

async fn dawdle(world: &Shared) {
    let longest = pick(&mut world.lock().rng, [2, 2, 2, 2, 30, 30, 30, 1_200]);
    let wait = world.lock().millis(0..longest);
    sleep(wait).await;
}

/// `None` if the chosen row is locked.
fn write(world: &mut World, session: usize, began: i64) -> Option<(Change, Tuple)> {
    let row = (world.rng.usize(..world.scenario.tables), world.rng.u32(..world.scenario.keys));
    if world.source.open.values().any(|open| open.locks.contains(&row)) {
        return None;
    }
    world.source.open.get_mut(&session)?.locks.push(row);
    // `now()`, the statement's time, or an application's clock that is off by no more than the lag.
    let (lag, tick) = (world.scenario.lag.as_micros() as i64, world.scenario.tick());
    let time = match world.rng.u8(..4) {
        0 => world.source_clock().0,
        1 => began + world.rng.i64(-lag..=lag),
        _ => began,
    };
    // Some servers round, and some cut off.
    let stamp = (time + pick(&mut world.rng, [0, tick / 2])) / tick;
    let exists = world.source.tables[row.0].rows.get(&row.1).is_some_and(|row| !row.deleted);
    let is_deleted = exists && world.rng.u8(..4) == 0;
    if !world.scenario.scans {
        return Some(((row, stamp, is_deleted), Tuple { xid: 0, block: 0, is_stamped: true }));
    }
    // A delete log's trigger stamps its entry whatever the statement does.
    let is_logged = is_deleted && world.scenario.deleting == Deleting::Logged;
    let is_stamped = world.scenario.stamping == Stamping::Always || is_logged || world.rng.bool();
    let old_stamp = world.source.tables[row.0].rows.get(&row.1).map_or(0, |old| old.values.stamp);
    let xid = world.source.xids.for_write(session, world.rng.u8(..3) == 0);
    let tuple = Tuple { xid, block: world.rng.u32(..BLOCKS), is_stamped };
    Some(((row, if is_stamped { stamp } else { old_stamp }, is_deleted), tuple))
}

/// One INSERT or UPDATE of the first table's rows `ids`, with a stamp that is `age` old.
pub fn write_now(world: &mut World, ids: Range<u32>, age: Duration) {
    let stamp = world.source_clock().minus(age).0 / world.scenario.tick();
    commit(world, &ids.map(|id| ((0, id), stamp, false)).collect::<Vec<_>>());
}

/// One transaction that takes no time.
pub fn commit(world: &mut World, changes: &[Change]) {
    const SESSION: usize = usize::MAX;
    let xid = world.source.xids.for_write(SESSION, false);
    world.source.xids.end(SESSION);
    let stored = |change @ ((_, id), stamp, _): Change| {
        (change, Tuple { xid, block: (id * 997 + xid as u32 % 7 * 700) % BLOCKS, is_stamped: stamp > 0 })
    };
    apply(world, &changes.iter().copied().map(stored).collect::<Vec<_>>());
}

fn apply(world: &mut World, changes: &[(Change, Tuple)]) {
    world.source.commits += 1;
    let commit = world.source.commits;
    if world.scenario.scans {
        let time = world.source_clock();
        world.witness.commit_times.push(time);
    }
    for &(((table, id), stamp, deleted), tuple) in changes {
        let value = if world.scenario.values_repeat { world.rng.i64(1..=2) } else { commit };
        let row = Committed { values: Values { stamp, value }, deleted, commit };
        world.note(format_args!("  source {table}.{id} = {row:?} in {tuple:?}"));
        if world.scenario.consumes() {
            world.produce(table, id, row);
        }
        let table = &mut world.source.tables[table];
        table.rows.insert(id, row);
        table.tuples.insert(id, tuple);
        table.written_at.push(Instant::now());
        if deleted {
            table.last_deleted.insert(id, commit);
            table.log.extend((world.scenario.deleting == Deleting::Logged).then_some((id, row)));
        }
    }
    if world.scenario.has_group {
        world.note_source_state();
    }
}

/// Changes what the servers show of their load. What they show last stays, so strain must not keep rows away.
pub async fn strain_the_servers(world: Shared) {
    while world.lock().stormy {
        let wait = {
            let world = &mut *world.lock();
            let pressure = Pressure {
                lock_waits: pick(&mut world.rng, [0, 1, 5]),
                active_sessions: pick(&mut world.rng, [0, 0, 300]),
                replica_lag: Duration::from_secs(pick(&mut world.rng, [0, 0, 600])),
            };
            *(if world.rng.bool() { &mut world.source.pressure } else { &mut world.target.pressure }) = pressure;
            world.millis(100..1_000)
        };
        sleep(wait).await;
    }
}

pub async fn step_the_clock(world: Shared) {
    loop {
        let wait = world.lock().millis(200..2_500);
        sleep(wait).await;
        let world = &mut *world.lock();
        let longest = pick(&mut world.rng, [150, 3_000]);
        let step = world.millis(1..longest).as_micros() as i64;
        if !world.stormy {
            return;
        } else if world.scenario.clock_steps_back && world.rng.u8(..4) > 0 {
            world.step_source_clock(-step);
        } else if world.scenario.clock_steps_forward {
            world.step_source_clock(step);
        }
    }
}
