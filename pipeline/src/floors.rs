//! Checks that the crate's top-level modules depend on each other in one direction only.

use std::fs;
use std::path::Path;

/// Each module may use only those before it.
const FLOORS: &str = "error finding stopwatch latest waits retry lineage catalog config ports state servers planning \
                      delivery feeds compat run";

/// The text of a file, or of all files in a folder.
fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}

#[test]
fn no_module_uses_one_above_it() {
    let floors: Vec<_> = FLOORS.split_whitespace().collect();
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if ["lib", "floors"].contains(&module) {
            continue;
        }
        let floor = floors.iter().position(|floor| *floor == module).expect("each module has a floor");
        // A name that is taken from the crate's root would hide its module, so that fails too.
        for path in source(&path).split("crate::").skip(1) {
            let used = path.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap();
            assert!(floors[..=floor].contains(&used), "`{module}` uses `crate::{used}`");
        }
    }
}
