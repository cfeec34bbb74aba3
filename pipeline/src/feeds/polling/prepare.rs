//! What is done once, before any table of a source is polled.

use crate::config::{Capture, Paging, Settings};
use crate::delivery::TableOpener;
use crate::error::Result;
use crate::feeds::cursor::Sampler;
use crate::planning::Planned;
use crate::ports::SourceNeed;
use crate::state::Role;

/// Resumes the sampler from the stored offsets, and warns of whatever weakens the guarantee or slows the polls.
pub(crate) async fn prepare_polling(
    opener: &TableOpener,
    sampler: &Sampler,
    settings: &Settings,
    role: Role,
    planned: &[Planned],
) -> Result<()> {
    let info = &opener.planner.info;
    let states = planned.iter().filter_map(|table| Some(&table.stored.as_ref()?.state));
    let of_this_source = states
        .filter(|state| state.binding.as_ref().is_some_and(|binding| binding.fingerprint.source == info.identity));
    sampler.resume(of_this_source.filter_map(|state| Some(state.offset.as_ref()?.sample())));

    // The log shows every commit, however long its transaction was open.
    let is_logged = settings.flags.or(&settings.defaults).capture == Some(Capture::Log);
    if let Some(blind) = info.blind.as_ref().filter(|_| !is_logged) {
        tracing::warn!(
            why = blind.message,
            fix = blind.fix,
            "the guarantee is weaker: a transaction that outlasts the lag is found only by comparison"
        );
    }
    if let Some(gap) = info.blind_to_prepared.as_ref().filter(|_| settings.track_transactions && !is_logged) {
        tracing::warn!(fix = gap.fix, "{}", gap.message);
    }
    for spec in planned
        .iter()
        .filter(|table| table.stored.is_none() || role == Role::Follow)
        .filter_map(|table| table.spec.as_ref().ok())
    {
        let tracking = opener.tracking(spec).await?;
        if tracking.wants_log {
            continue;
        }
        if let Some(gap) = spec.cursor.as_ref().and_then(|cursor| info.zone_finding(cursor)) {
            tracing::warn!(table = %spec.name(), fix = gap.fix, "{}", gap.message);
        }
        match spec.cursor.as_ref().filter(|_| tracking.by_cursor) {
            None if spec.is_keyless() => {
                tracing::info!(table = %spec.name(), "no key; each change has the whole table read")
            }
            None if spec.has_hashed_key() => {
                tracing::info!(table = %spec.name(), "its key is hashed; each change has the whole table read")
            }
            None if tracking.by_xmin || spec.cursor.is_some() => {}
            None => tracing::info!(table = %spec.name(), "no cursor column; changes are found by comparison"),
            Some(cursor) if cursor.paging == Paging::Stream && !spec.source.is_view => {
                let fix =
                    opener.retry.run(|| opener.servers.source.setup(spec, SourceNeed::CursorIndex)).await?.join(" ");
                tracing::info!(table = %spec.name(), fix, "no index on the cursor; each poll reads the whole table");
            }
            Some(_) => {}
        }
    }
    Ok(())
}
