//! `rowtide init`.

use std::collections::HashMap;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use clap::Args;
use rowtide_connectors::Address;
use rowtide_pipeline::{CastSet, Error, Framework, Result, Selector, TableInfo, TableSpec, plan_table};
use tokio_util::sync::CancellationToken;
use toml::Value;

use crate::app::App;
use crate::cli::{Common, Tuning};
use crate::config::{self, Config, DEFAULT_NAME};
use crate::exit::Exit;
use crate::terminal::{counted, print, printable};

const SHARED_SETTINGS: &str = r#"
# workers = 4                  # reads and writes at once
# poll = "200ms"               # the time between polls for changes
# batch_rows = 10000
# max_rows_per_second = 50000  # no limit unless set
# source_budget = "5%"         # of the source's time, for scans and comparisons
# ddl = true                   # false: an administrator runs what `rowtide schema` prints
# new_tables = true            # pick up tables that are added to the source

# For every table, unless its own section says otherwise.
[defaults]
# lag = "1s"                   # how far a stamp may be from the source's clock
# deletes = "sweep"            # or "off"
# compare_every = "1h"         # or "off"
# indexes = "source"           # or "none"
# on_error = "park"            # or "stop""#;

#[derive(Args)]
pub struct Init {
    /// Replace the file if it exists
    #[arg(long)]
    force: bool,
    /// Print the configuration, and write no file
    #[arg(long, conflicts_with = "force")]
    print: bool,
    /// The column that every change stamps, in the tables that have it [default: found by its name]
    #[arg(long, value_name = "COLUMN")]
    cursor: Option<String>,
    /// Give columns the types that this framework or tool expects on the target's server
    #[arg(long, value_name = "django|rails|pgloader")]
    casts: Option<CastSet>,
}

impl Init {
    pub async fn run(&self, common: &Common, stop: CancellationToken) -> Result<Exit> {
        let tuning = Tuning { cursor: self.cursor.clone(), ..Tuning::default() };
        let app = App::new(Config::without_file(common, &tuning), stop);
        let mut lines = head(&app.config)?;
        let source = app.source()?;
        let (info, catalog) = (source.describe().await?, source.catalog().await?);
        let selector = Selector { settings: &app.config.settings, default_schema: &info.default_schema };
        selector.validate(&catalog)?;
        let tables = selector.select(&catalog)?;
        lines.extend(casts_line(self.casts, Framework::of(tables.iter().map(|table| &table.name))));
        lines.push(SHARED_SETTINGS.into());
        for table in &tables {
            lines.extend(section(
                table,
                plan_table(&selector, &info, &catalog, table, &HashMap::new(), &[]),
                source.log().is_some(),
            )?);
        }
        let text = lines.join("\n") + "\n";
        if self.print {
            print(&text)?;
        } else {
            let (path, tables) = (config::path(common), counted(tables.len(), "table"));
            self.save(path, &text)?;
            print(&format!("Wrote {} with {tables}, and no password. Next: `rowtide check`.", path.display()))?;
        }
        Ok(Exit::Done)
    }

    fn save(&self, path: &Path, text: &str) -> Result<()> {
        let file = OpenOptions::new().write(true).create(true).truncate(true).create_new(!self.force).open(path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).map_err(|why| match why.kind() {
            io::ErrorKind::AlreadyExists => Error::usage(
                format!("{} already exists", path.display()),
                "Replace it with --force, or name another file with -c",
            ),
            _ => Error::usage(format!("cannot write {}: {why}", path.display()), "Name another file with -c"),
        })
    }
}

fn head(config: &Config) -> Result<Vec<String>> {
    let mut lines = vec![
        "# rowtide's configuration. Flags and ROWTIDE_* variables beat it.".to_owned(),
        "# ${NAME} in a string stands for that environment variable.\n".to_owned(),
    ];
    lines.extend(url_lines("source", &config.source()?));
    match config.optional_target()? {
        Some(target) => lines.extend(url_lines("target", &target)),
        None => lines.push("# target = \"mysql://user:${TARGET_PASSWORD}@host/database\"".into()),
    }
    lines.extend(config.separate_state()?.iter().flat_map(|state| url_lines("state", state)));
    if config.name != DEFAULT_NAME {
        lines.push(format!("name = {}", string(&config.name)));
    }
    for (key, patterns) in [("include", &config.settings.include), ("exclude", &config.settings.exclude)] {
        lines.push(format!("{}{key} = {}", if patterns.is_empty() { "# " } else { "" }, strings(patterns)));
    }
    Ok(lines)
}

fn casts_line(chosen: Option<CastSet>, framework: Option<Framework>) -> Option<String> {
    let chosen = chosen.and_then(|set| Value::try_from(set).ok()).map(|set| format!("casts = {set}"));
    chosen.or(framework.map(|Framework { name, keyword, .. }| {
        format!("# casts = \"{keyword}\"  # these are a {name} application's tables; set this if it moves to another kind of server")
    }))
}

pub(super) fn url_lines(role: &str, address: &Address) -> impl Iterator<Item = String> {
    let variable = role.to_uppercase();
    let reminder = address.has_password().then(|| {
        format!("# The password is left out: add :${{{variable}_PASSWORD}} after the user, or set ROWTIDE_{variable}.")
    });
    reminder.into_iter().chain([format!("{role} = {}", string(&address.without_password()))])
}

fn section(table: &TableInfo, spec: Result<TableSpec>, is_logged: bool) -> Result<Vec<String>> {
    let name = &table.name;
    let comment = |text: String| format!("# {}", printable(&text));
    let mut lines = vec![format!("\n[tables.{}]", toml_key(&name.to_string()))];
    match spec {
        Err(error) if error.is_about_one_table() => {
            tracing::warn!(table = %name, %error, "this table needs a setting before it can be synced");
            lines.extend([comment(format!("Cannot be synced yet: {error}")), "# key = []".into()]);
        }
        Err(error) => return Err(error.about(name)),
        // The producer has chosen the key and the cursor.
        Ok(_) if is_logged => {}
        Ok(spec) if spec.is_keyless() => {
            lines.push("# key = []  # none was found, so each change has the whole table read".into());
        }
        Ok(spec) => {
            lines.push(format!("key = {}", strings(&spec.key_names())));
            lines.push(match &spec.cursor {
                Some(cursor) => format!("cursor = {}", string(&cursor.column.name)),
                None => "# cursor = \"updated_at\"  # none was found, so changes are found by scans".into(),
            });
        }
    }
    let columns: Vec<_> = table.columns.iter().map(|column| column.name.as_str()).collect();
    lines.push(comment(format!("exclude_columns = []  # of: {}", columns.join(", "))));
    Ok(lines)
}

/// Spelt so that reading it expands no variable.
pub(super) fn string(text: &str) -> Value {
    Value::from(text.replace("${", "$${"))
}

pub(super) fn strings(texts: &[String]) -> Value {
    Value::Array(texts.iter().map(|text| string(text)).collect())
}

pub(super) fn toml_key(name: &str) -> String {
    toml_writer::ToTomlKey::to_toml_key(name)
}
