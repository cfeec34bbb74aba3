//! Whether logged commits are visible yet. Under semi-synchronous replication, that waits for a replica.

use std::collections::HashSet;
use std::time::Duration;

use rowtide_pipeline::{Commit, Error, Result};
use tokio::time::{Instant, sleep};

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
    let visible =
        visible_place(session, commits.iter().map(|commit| commit.number).min().unwrap_or(u64::MAX)).await?.offset();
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

/// MariaDB's place in the log up to which all is visible, as far as that concerns what lies from `earliest` on.
///
/// A snapshot tells that place. But a new file, or a checkpoint in the log, moves it to the log's end even while the
/// last commits are hidden. So the end counts only while no commit waits for a replica, and for an earlier file
/// only once that is settled.
async fn visible_place(session: &mut Session, earliest: u64) -> Result<Place> {
    // A checkpoint also waits for InnoDB to flush its own log.
    const LONGEST_WAIT: Duration = Duration::from_secs(2);
    // The first statement waits for whoever is writing to the log.
    const QUERY: &str = "SHOW MASTER STATUS; SELECT @@rpl_semi_sync_master_wait_point = 'AFTER_SYNC';
        START TRANSACTION WITH CONSISTENT SNAPSHOT; SHOW STATUS WHERE variable_name IN
        ('Binlog_snapshot_file', 'Binlog_snapshot_position', 'Rpl_semi_sync_master_wait_sessions'); COMMIT";
    let mut calm_since = Instant::now();
    loop {
        let rows = session.run(QUERY).await?.rows;
        let [end, hides_waiting, file, byte, waiting] = &rows[..] else { return Err(position::switched_off()) };
        let (end, place) = (Place::new(end.text(0), end.number(1)?), Place::new(file.text(1), byte.number(1)?));
        let is_past_a_file = earliest < Place::new(file.text(1), 0).offset();
        if place.offset() < end.offset() {
            return Ok(place);
        } else if hides_waiting.flag(0) && waiting.text(1) != "0" {
            calm_since = Instant::now();
        } else if !is_past_a_file
            || calm_since.elapsed() >= LONGEST_WAIT
            || follows_settled_files(session, &place).await?
        {
            return Ok(place);
        }
        sleep(RECHECK).await;
    }
}

/// A checkpoint that names a file says that the commits of all earlier ones have ended. So does a later commit.
async fn follows_settled_files(session: &mut Session, place: &Place) -> Result<bool> {
    let first_events = format!("SHOW BINLOG EVENTS IN {} LIMIT 9", session.dialect().text(&place.file));
    let settles = |event: &TextRow| {
        event.text(2) == "Gtid" || event.text(2) == "Binlog_checkpoint" && event.text(5) == place.file
    };
    Ok(session.run(first_events).await?.rows.iter().any(settles))
}

/// Returns once all that is logged now is visible.
pub(super) async fn await_commits(pool: &Pool) -> Result<()> {
    if pool.dialect().await? == MYSQL {
        // A commit owns its GTID from when it is logged until it is visible.
        let owned = async || Ok::<_, Error>(owners(&pool.run("SELECT @@global.gtid_owned").await?.only_row()?.text(0)));
        let awaited = owned().await?;
        while !awaited.is_empty() && !awaited.is_disjoint(&owned().await?) {
            sleep(RECHECK).await;
        }
        return Ok(());
    }
    let end = position::written(&mut pool.session().await?).await?.offset();
    loop {
        let visible = visible_place(&mut pool.session().await?, 0).await?;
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
