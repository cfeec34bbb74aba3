//! Keeps `rowtide.schema.json`, and the manual's tables of keys, in step with the configuration's types.

use std::{env, fs};

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::file::File;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/rowtide.schema.json");

/// Draft 7 is the newest that TOML editors all read.
fn derived() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let settings = settings.with_transform(RecursiveTransform(without_null));
    settings.into_generator().into_root_schema_for::<File>().to_value()
}

/// TOML has no null, so an editor must not offer one. The types' defaults only say that a key is absent.
fn without_null(schema: &mut Schema) {
    schema.remove("default");
    let Some(keywords) = schema.as_object_mut() else { return };
    if let Some(Value::Array(words)) = keywords.get_mut("enum") {
        words.retain(|word| !word.is_null());
    }
    if let Some(types) = keywords.get_mut("type").filter(|types| types[1] == "null") {
        *types = types[0].take();
    }
    if keywords.get("anyOf").is_some_and(|choices| choices[1]["type"] == "null")
        && let Value::Object(mut merged) = keywords["anyOf"][0].take()
    {
        keywords.remove("anyOf");
        // The key's own description beats its type's.
        merged.append(keywords);
        *keywords = merged;
    }
}

#[test]
fn the_committed_schema_is_current() {
    let derived = format!("{:#}\n", derived());
    if env::var_os("ROWTIDE_TEST_REWRITE").is_some() {
        fs::write(PATH, &derived).unwrap();
    }
    assert!(fs::read_to_string(PATH).unwrap() == derived, "run ROWTIDE_TEST_REWRITE=1 cargo test --bin rowtide");
}

#[test]
fn the_manual_names_every_key() {
    let (manual, file) = (include_str!("../../docs/configuration.md"), derived());
    let first_cells: String = manual.lines().filter_map(|line| line.split('|').nth(1)).collect();
    let table = &file["properties"]["defaults"];
    for section in [&file, table, &table["properties"]["column"]["additionalProperties"]] {
        for (key, value) in section["properties"].as_object().unwrap() {
            let is_section = value.get("additionalProperties").is_some();
            assert!(is_section || first_cells.contains(&format!("`{key}`")), "docs/configuration.md lacks `{key}`");
        }
    }
}
