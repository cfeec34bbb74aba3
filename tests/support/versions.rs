//! Fits a test's own SQL to the oldest servers, which `scripts/versions oldest` runs.

use super::session::Session;

/// What PostgreSQL 14 lacks, and the nearest thing that it has. conda-forge builds that version without ICU.
const POSTGRES_14: &[(&str, &str)] = &[
    ("\"und-x-icu\"", "\"C\""),
    ("numeric(2,4)", "numeric(4,4)"),
    ("numeric(3,-2)", "numeric(5,0)"),
    ("numeric(5,-2)", "numeric(7,0)"),
    ("numeric(6,-2)", "numeric(8,0)"),
    // That version prints such a byte unescaped, which is not UTF-8, and so the row is parked.
    ("$v$é$v$::\"char\"", "$v$e$v$::\"char\""),
    ("UNIQUE NULLS NOT DISTINCT", "UNIQUE"),
    ("SET NULL (a)", "SET NULL"),
    // There a collector process publishes the counts, twice a second.
    ("pg_stat_force_next_flush()", "pg_sleep(1)"),
];

const MYSQL_8_0: &[(&str, &str)] = &[
    ("RESET BINARY LOGS AND GTIDS", "RESET MASTER"),
    // That version allows such keys unasked.
    ("SET restrict_fk_on_non_standard_key = OFF", "DO 0"),
];

impl Session {
    /// `sql` as this server can run it. Newer servers get it unchanged.
    pub async fn fitted(&self, sql: &str) -> String {
        let replacements = match self.value("SELECT version()").await {
            version if version.starts_with("PostgreSQL 14.") => POSTGRES_14,
            version if version.starts_with("8.0.") => MYSQL_8_0,
            _ => &[],
        };
        replacements.iter().fold(sql.to_owned(), |sql, (newer, older)| sql.replace(newer, older))
    }

    pub async fn execute_fitted(&self, sql: &str) {
        self.execute(&self.fitted(sql).await).await;
    }
}
