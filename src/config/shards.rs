//! `[shards]`: several sources for one target. Each is a pipeline of its own, whose rows are marked by constant columns.

use std::collections::BTreeMap;

use rowtide_pipeline::{Error, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::file::File;
use super::values::PipelineName;
use crate::cli::Common;

const USUAL_COLUMN: &str = "shard";

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Shard {
    /// The URL of the database to read.
    source: String,
    /// The columns that mark its rows in every table, with their values. By default `shard`, with its name.
    #[serde(default)]
    constant: BTreeMap<String, String>,
}

/// A file as one of its pipelines sees it, with that one's constants.
pub(super) type Share = (File, BTreeMap<String, String>);

/// The pipelines that a command is about: all of the file's shards, or the one that `--name` names.
pub(super) fn select(file: File, common: &Common) -> Result<Vec<Share>> {
    if file.shards.is_empty() {
        return Ok(vec![(file, BTreeMap::new())]);
    }
    if file.source.is_some() || file.name.is_some() {
        return Err(Error::usage(
            "the file has [shards], and also a `source` or a `name` of its own",
            "Remove those: each shard has its source, and gives its name to its pipeline",
        ));
    }
    let mut shares: Vec<Share> = Vec::new();
    for (name, shard) in &file.shards {
        let refusal = |why: String, next_step| Error::usage(why, next_step).about(format!("[shards.{name:?}]"));
        let pipeline: PipelineName = name.parse().map_err(|why| refusal(why, "Choose another name"))?;
        let mut constants = shard.constant.clone();
        if constants.is_empty() {
            constants.insert(USUAL_COLUMN.into(), pipeline.0.clone());
        }
        // A target's collation may take values for equal that differ in letter case or trailing spaces.
        let folded =
            |own: &BTreeMap<_, String>| Vec::from_iter(own.values().map(|value| value.trim_end().to_lowercase()));
        for (_, other) in &shares {
            if !other.keys().eq(constants.keys()) {
                return Err(refusal(
                    "its constants have other columns than an earlier shard's".into(),
                    "Give all the same ones",
                ));
            }
            if folded(other) == folded(&constants) {
                return Err(refusal("its constants have the values of an earlier shard's".into(), "Give each its own"));
            }
        }
        shares.push((File { name: Some(pipeline), source: Some(shard.source.clone()), ..file.clone() }, constants));
    }
    match &common.name {
        Some(PipelineName(wanted)) => {
            let own = shares.into_iter().find(|(file, _)| file.name.as_ref().is_some_and(|name| name.0 == *wanted));
            // Another pipeline in the same state, such as a shard that has left the file, can still be asked and removed.
            Ok(vec![own.unwrap_or((file, BTreeMap::new()))])
        }
        None if common.source.as_ref().is_some_and(|url| !url.trim().is_empty()) => Err(Error::usage(
            "one source is given, and the file has [shards]",
            "Leave --source and ROWTIDE_SOURCE out, or pick a shard with --name",
        )),
        None => Ok(shares),
    }
}
