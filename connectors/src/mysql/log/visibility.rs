//! Whether logged commits are visible yet. Under semi-synchronous replication, that waits for a replica.

use std::collections::HashSet;
use std::time::Duration;

use rowtide_pipeline::{Commit, Result};
use tokio::time::sleep;

use super::position::{self, Place};
use crate::mysql::MYSQL;
use crate::sql::{Pool, Session, TextRow};

const RECHECK: Duration = Duration::from_millis(20);

/// On MySQL a commit is its GTID. On MariaDB it is the offset at which it begins, with the XA transaction that it ends.
pub(super) async fn are_visible(session: &mut Session, commits: &[Commit]) -> Result<Vec<bool>> {
    if session.dialect() == MYSQL {
        let executed = session.run("SELECT @@global.gtid_executed").await?.only_row()?.text(0);
        let executed = intervals(&executed);
        let has = |Commit { origin, number }: &Commit| {
            origin.is_empty()
                || executed.iter().any(|(own, first, last)| own == origin && (first..=last).contains(&number))
        };
        return Ok(commits.iter().map(has).collect());
    }
    let visible = snapshot(session).await?.offset();
    let is_visible = |commit: &Commit| commit.number < visible;
    await_xa(session, commits.iter().filter(|commit| is_visible(commit) && !commit.origin.is_empty()).collect())
        .await?;
    Ok(commits.iter().map(is_visible).collect())
}

/// MariaDB's snapshot passes an XA COMMIT a moment before InnoDB carries it out. The wait has an end, as the next
/// transaction may be prepared under the same name.
async fn await_xa(session: &mut Session, commits: Vec<&Commit>) -> Result<()> {
    const MOST_CHECKS: u32 = 100;
    let is_awaited = |row: &TextRow| {
        let name = hex::encode(row.cell(3).unwrap_or_default());
        commits.iter().any(|commit| commit.origin == name)
    };
    for _ in 0..MOST_CHECKS {
        if commits.is_empty() || !session.run("XA RECOVER").await?.rows.iter().any(is_awaited) {
            break;
        }
        sleep(RECHECK).await;
    }
    Ok(())
}

/// MariaDB's place in the log up to which all is visible.
async fn snapshot(session: &mut Session) -> Result<Place> {
    let query = "START TRANSACTION WITH CONSISTENT SNAPSHOT; SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'; COMMIT";
    let rows = session.run(query).await?.rows;
    let named = |name: &str| rows.iter().find(|row| row.text(0).ends_with(name)).ok_or_else(position::switched_off);
    Ok(Place::new(named("file")?.text(1), named("position")?.number(1)?))
}

/// Returns once all that is logged now is visible.
pub(super) async fn await_commits(pool: &Pool) -> Result<()> {
    if pool.dialect().await? == MYSQL {
        // A commit owns its GTID from when it is logged until it is visible.
        let owned = async || {
            Ok::<_, rowtide_pipeline::Error>(owners(&pool.run("SELECT @@global.gtid_owned").await?.only_row()?.text(0)))
        };
        let awaited = owned().await?;
        while !awaited.is_empty() && !awaited.is_disjoint(&owned().await?) {
            sleep(RECHECK).await;
        }
        return Ok(());
    }
    let end = position::written(&mut pool.session().await?).await?.offset();
    loop {
        let visible = snapshot(&mut pool.session().await?).await?;
        if visible.offset() >= end {
            return Ok(());
        }
        sleep(RECHECK).await;
    }
}

/// Each item of a list such as `uuid:1-5:7:tag:3`, with its server's id and its tag, if any.
fn items(set: &str) -> Vec<(String, &str)> {
    let mut items = Vec::new();
    for (server, rest) in set.split(',').filter_map(|part| part.trim().split_once(':')) {
        let server = server.replace('-', "").to_lowercase();
        let mut origin = server.clone();
        for item in rest.split(':') {
            if item.starts_with(|c: char| c.is_ascii_digit()) {
                items.push((origin.clone(), item));
            } else {
                origin = format!("{server}:{item}");
            }
        }
    }
    items
}

fn intervals(set: &str) -> Vec<(String, u64, u64)> {
    let interval = |(origin, item): (String, &str)| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some((origin, first.parse().ok()?, last.parse().ok()?))
    };
    items(set).into_iter().filter_map(interval).collect()
}

fn owners(owned: &str) -> HashSet<(String, String)> {
    items(owned).into_iter().map(|(origin, item)| (origin, item.to_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_holds_for_the_intervals_after_it() {
        let expected = [("0a1b", 1, 5), ("0a1b", 7, 7), ("0a1b:fix", 2, 3), ("ff", 9, 9)];
        assert_eq!(intervals("0A-1b:1-5:7:fix:2-3,\nff:9"), expected.map(|(id, first, last)| (id.into(), first, last)));
        assert_eq!(intervals(""), []);
    }
}
