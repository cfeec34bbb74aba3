//! A consumer group. Its members hear of a new division at different times, so their shares can overlap.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use rowtide_pipeline::{Group, Result, Share};
use rowtide_schemas::{Positions, TableName};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::link::{Link, Server};
use crate::world::{Shared, World, table_name, table_of};

/// A member that has crashed keeps its share for this long.
const SESSION_TIMEOUT: Duration = Duration::from_secs(1);
const HEARTBEAT: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Consumers {
    /// By process.
    members: BTreeMap<u32, watch::Sender<Share>>,
    /// By table and partition, each with its mark. The log's own tools leave none.
    committed: BTreeMap<(usize, i32), (i64, Option<String>)>,
}

impl World {
    /// Round robin. Empty for a process that is not a member.
    fn share_of(&self, process: u32) -> Share {
        let partitions = self.scenario.partitions as i32;
        let all = (0..self.scenario.tables).flat_map(|table| (0..partitions).map(move |partition| (table, partition)));
        let mut share = Share::new();
        for ((table, partition), member) in all.zip(self.consumers.members.keys().cycle()) {
            if *member == process {
                share.entry(table_name("table", table)).or_default().insert(partition);
            }
        }
        share
    }
}

/// Tells a member its share until it leaves or has crashed.
async fn send_heartbeats(link: Link) {
    while !link.crash.is_cancelled() {
        if link.step(Server::Source).await.is_ok() {
            let world = &mut *link.world.lock();
            let share = world.share_of(link.process);
            let Some(member) = world.consumers.members.get(&link.process) else { return };
            if member.send_if_modified(|known| std::mem::replace(known, share.clone()) != share) {
                world.note(format_args!("process {} is given {share:?}", link.process));
            }
        }
        sleep(HEARTBEAT).await;
    }
}

async fn expel_after_a_crash(link: Link) {
    link.crash.cancelled().await;
    sleep(SESSION_TIMEOUT).await;
    link.world.lock().consumers.members.remove(&link.process);
}

/// A person moves the group's offsets, back or forward, with the log's own tools.
pub async fn move_the_group(world: Shared) {
    let wait = world.lock().millis(200..3_000);
    sleep(wait).await;
    let world = &mut *world.lock();
    let table = world.rng.usize(..world.scenario.tables);
    for (partition, end) in world.topics.ends(table) {
        let next = world.rng.i64(0..=end);
        world.note(format_args!("the group is moved to {next} in partition {table}.{partition}"));
        world.consumers.committed.insert((table, partition), (next, None));
    }
}

#[async_trait]
impl Group for Link {
    fn follow(&self, _: &[TableName]) -> Result<watch::Receiver<Share>> {
        let join = || {
            tokio::spawn(send_heartbeats(self.clone()));
            tokio::spawn(expel_after_a_crash(self.clone()));
            watch::Sender::default()
        };
        Ok(self.world.lock().consumers.members.entry(self.process).or_insert_with(join).subscribe())
    }

    async fn committed(&self, table: &TableName, partitions: &[i32], mark: &str) -> Result<Positions> {
        self.call(Server::Source, |world| {
            let committed = |partition: &i32| {
                let (next, marked) = world.consumers.committed.get(&(table_of(table), *partition))?;
                marked.as_deref().is_none_or(|marked| marked == mark).then_some((*partition, *next))
            };
            partitions.iter().filter_map(committed).collect()
        })
        .await
    }

    async fn commit(&self, table: &TableName, positions: &Positions, mark: &str) -> Result<()> {
        self.call(Server::Source, |world| {
            let Consumers { members, committed } = &mut world.consumers;
            // A group with members takes commits only from them.
            if members.is_empty() || members.contains_key(&self.process) {
                for (partition, next) in positions {
                    committed.insert((table_of(table), *partition), (*next, Some(mark.into())));
                }
            }
        })
        .await
    }

    async fn leave(&self) {
        self.world.lock().consumers.members.remove(&self.process);
    }
}
