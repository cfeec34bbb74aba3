//! Running a command for each of a file's shards in turn.

use rowtide_pipeline::{Class, Result};
use serde_json::{Map, json};
use tracing::Instrument;

use crate::app::App;
use crate::exit::Exit;
use crate::terminal::{gathering, print};

/// One shard's failure does not keep the others from their turn. The exit code is that of the worst outcome.
pub async fn run_each<'a, F: Future<Output = Result<Exit>>>(
    apps: &'a [App],
    run: impl Fn(&'a App) -> F,
) -> Result<Exit> {
    if let [app] = apps
        && !app.config.is_among_shards
    {
        return run(app).await;
    }
    let (mut exits, mut reports) = (Vec::new(), Map::new());
    for app in apps {
        let name = &app.config.name;
        let (outcome, report) = gathering(name, run(app).instrument(span(app))).await;
        reports.extend(report.map(|report| (name.clone(), report)));
        exits.push(match outcome {
            Err(error) if error.class == Class::Interrupted => return Err(error),
            Err(error) => {
                tracing::error!(shard = name, next_step = error.next_step, "{}", error.cause);
                Exit::from(&error)
            }
            Ok(exit) => exit,
        });
    }
    if !reports.is_empty() {
        print(&format!("{:#}", json!({ "shards": reports })))?;
    }
    // Exit 2 says that nothing was written, which holds only if no shard has run.
    let worst = [Exit::Failed, Exit::Usage, Exit::Incomplete].into_iter().find(|exit| exits.contains(exit));
    let has_run = exits.iter().any(|exit| *exit != Exit::Usage);
    Ok(worst.map_or(Exit::Done, |exit| if exit == Exit::Usage && has_run { Exit::Failed } else { exit }))
}

/// Has the log name the shard in each of its lines.
pub fn span(app: &App) -> tracing::Span {
    if app.config.is_among_shards {
        tracing::error_span!("shard", name = app.config.name)
    } else {
        tracing::Span::none()
    }
}
