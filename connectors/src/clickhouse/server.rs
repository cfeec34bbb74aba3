//! What is learnt of a server once, and the settings that every request pins.

use std::time::Duration;

use reqwest::StatusCode;
use rowtide_pipeline::{Error, Result};

use super::http::{Http, Request};
use super::syntax::text;
use super::types::Base;
use crate::sql::list;

/// The oldest release with long-term support whose `FINAL` hides deleted rows, and that can format a query.
const OLDEST: (u32, u32) = (24, 3);
const GREETING_LIMIT: Duration = Duration::from_secs(30);

/// A user's profile can set any of these otherwise. Those that the server does not know are left out.
const PINNED: &[(&str, &str)] = &[
    // An answer to an insert means that all of its rows are stored, and on most replicas.
    ("async_insert", "0"),
    ("insert_quorum", "auto"),
    ("insert_quorum_parallel", "0"),
    ("select_sequential_consistency", "1"),
    ("mutations_sync", "2"),
    ("alter_sync", "2"),
    ("distributed_ddl_output_mode", "none"),
    // A block that is sent again, as by a repair, is needed again.
    ("insert_deduplicate", "0"),
    ("deduplicate_insert", "disable"),
    // No row or column of an insert is skipped or converted.
    ("input_format_allow_errors_num", "0"),
    ("input_format_allow_errors_ratio", "0"),
    ("input_format_skip_unknown_fields", "0"),
    ("input_format_with_names_use_header", "1"),
    ("input_format_with_types_use_header", "1"),
    ("input_format_binary_decode_types_in_binary_format", "0"),
    ("output_format_binary_encode_types_in_binary_format", "0"),
    ("data_type_default_nullable", "0"),
    // A backfill meets every month of many years at once.
    ("max_partitions_per_insert_block", "1000"),
    // Merging its rows would only slow an insert down, as each batch has one for each key.
    ("optimize_on_insert", "0"),
    // A read is fresh and whole, or fails.
    ("use_query_cache", "0"),
    ("limit", "0"),
    ("offset", "0"),
    ("read_overflow_mode", "throw"),
    ("result_overflow_mode", "throw"),
    ("timeout_overflow_mode", "throw"),
    ("set_overflow_mode", "throw"),
    ("sort_overflow_mode", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("empty_result_for_aggregation_by_empty_set", "0"),
    ("aggregate_functions_null_for_empty", "0"),
    // `FINAL` applies where it is written, and sees every version of a row.
    ("final", "0"),
    ("use_skip_indexes", "0"),
    ("optimize_move_to_prewhere_if_final", "0"),
    ("apply_deleted_mask", "1"),
    // Lists of keys are part of a statement.
    ("max_query_size", "268435456"),
    ("allow_nondeterministic_mutations", "1"),
];

pub(super) struct Server {
    pub version: String,
    pub zone: String,
    pub settings: Vec<(&'static str, &'static str)>,
    /// Newer servers' `Date32` and `DateTime64` cover the years 1 to 9999.
    has_all_years: bool,
}

impl Server {
    /// Asks in words that every release understands, so that an old one is refused for its age.
    pub async fn greet(http: &Http, database: &str) -> Result<Self> {
        let ask = async |query: &str, parameters: &[(&str, &str)]| {
            let query = format!("SELECT {query}, 'end' FORMAT TabSeparated");
            let body = http.post(Request::Statement(&query), parameters, GREETING_LIMIT).await?;
            let line = str::from_utf8(&body).ok().and_then(|line| line.strip_suffix("\tend\n"));
            line.map(str::to_owned).ok_or_else(|| http.failure(StatusCode::OK, &body))
        };
        let version = ask("version()", &[]).await?;
        let mut numbers = version.split('.').map(|number| number.parse().unwrap_or(0));
        if (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST {
            return Err(Error::usage(
                format!("{} is ClickHouse {version}, whose tables cannot hide a deleted row", http.address),
                format!("Use ClickHouse {}.{} or later", OLDEST.0, OLDEST.1),
            ));
        }
        let facts = format!(
            "timezone(), \
             toString(toDate32OrZero('9999-12-31')) = '9999-12-31' \
             AND toString(toDateTime64OrZero('0001-01-01 00:00:00', 0, 'UTC')) = '0001-01-01 00:00:00', \
             (SELECT arrayStringConcat(groupArray(name), ' ') FROM system.settings WHERE name IN ({}))",
            list(PINNED.iter().map(|(name, _)| text(name)))
        );
        let facts = ask(&facts, &[("database", database)]).await?;
        let mut facts = facts.split('\t');
        let [zone, has_all_years, known] = [(); 3].map(|()| facts.next().unwrap_or_default());
        let settings = PINNED.iter().filter(|(name, _)| known.split(' ').any(|known| known == *name));
        Ok(Self {
            version,
            zone: zone.into(),
            settings: settings.copied().collect(),
            has_all_years: has_all_years == "1",
        })
    }

    /// The first and the last day or second of a type. The server stores others too, but shows them as these.
    pub fn span_of(&self, base: &Base) -> Option<[&'static str; 2]> {
        Some(match base {
            Base::Date => ["1970-01-01", "2149-06-06"],
            Base::Date32 if self.has_all_years => ["0001-01-01", "9999-12-31"],
            Base::Date32 => ["1900-01-01", "2299-12-31"],
            Base::DateTime => ["1970-01-01 00:00:00", "2106-02-07 06:28:15"],
            Base::DateTime64 { precision: 7.. } => ["1900-01-01 00:00:00", "2262-04-11 23:47:15"],
            Base::DateTime64 { .. } if self.has_all_years => ["0001-01-01 00:00:00", "9999-12-31 23:59:59"],
            Base::DateTime64 { .. } => ["1900-01-01 00:00:00", "2299-12-31 23:59:59"],
            _ => return None,
        })
    }
}
