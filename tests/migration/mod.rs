//! Moving an application: casts, the cut-over's SQL, prepared schemas, and the way back.

mod casts;
mod catalogs;
mod counters;
mod definitions;
mod outage;
mod prepared;
mod way_back;

use crate::support::{Flavor, Outcome, Session, World};

/// Lets rowtide's account read sequences and views, as the manual asks for a cut-over.
pub async fn grant_definitions(world: &World) {
    let name = &world.name;
    let grant = world.source_flavor.either(
        format!("GRANT SELECT ON ALL SEQUENCES IN SCHEMA public TO {name}"),
        format!("GRANT SHOW VIEW, TRIGGER ON {name}.* TO {name}"),
    );
    world.source.execute(&grant).await;
}

/// Makes the source, syncs it, and runs the SQL that `finish` prints.
async fn cut_over(world: &World, source: &str, flags: &str) -> Outcome {
    world.source.execute(source).await;
    grant_definitions(world).await;
    world.run(&format!("sync --once {flags}")).await.succeeds();
    finish(world).await
}

/// Also shows that the SQL leaves nothing to alter.
async fn finish(world: &World) -> Outcome {
    let outcome = world.run("finish").await;
    world.target.execute(outcome.succeeds().stdout.trim_end()).await;
    let again = world.run("finish").await;
    let is_change = |line: &&str| ["ALTER ", "CREATE ", "DROP "].iter().any(|word| line.starts_with(word));
    assert_eq!(again.succeeds().stdout.lines().find(is_change), None, "after {outcome}");
    outcome
}

impl Outcome {
    /// The SQL and the terminal both name something with this text as left behind.
    #[track_caller]
    fn leaves(&self, text: &str) -> &Self {
        let names_it = |output: &str| output.lines().any(|line| line.contains("eft behind: ") && line.contains(text));
        assert!(names_it(&self.stdout) && names_it(&self.stderr), "expected {text:?} to be left behind by {self}");
        self
    }
}

async fn assert_refused(session: &Session, statements: &[&str]) {
    for statement in statements {
        let error = session.try_execute(statement).await.expect_err(statement).to_lowercase();
        let is_by_rule = ["constraint", "duplicate", "null", "enum", "identity", "non-default"]
            .iter()
            .any(|word| error.contains(word));
        assert!(is_by_rule, "{statement} failed for another reason: {error}");
    }
}

async fn type_of(world: &World, table: &str, column: &str) -> String {
    let query = match world.flavor {
        Flavor::Postgres => format!(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attname = '{column}'"
        ),
        _ => format!(
            "SELECT column_type FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = '{table}' AND column_name = '{column}'"
        ),
    };
    world.target.value(&query).await
}
