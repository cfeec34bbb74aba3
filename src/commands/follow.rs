//! A `sync` that goes on: a pipeline for each of the file's sources, and a reload at each SIGHUP.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{FutureExt, LocalBoxFuture};
use futures_util::stream::{FuturesUnordered, StreamExt};
use parking_lot::Mutex;
use rowtide_pipeline::{Class, Engine, Error, Reload, Result, Role};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::shards::span;
use super::sync::run_as;
use crate::app::{App, Patience};
use crate::cli::Common;
use crate::config::{Config, ListenAddress, has_content};
use crate::exit::Exit;
use crate::metrics::Monitor;
use crate::signals::hangups;

/// How long new settings may take to prove themselves, as when a server is away.
const TRIAL_TIME: Duration = Duration::from_secs(60);

/// One run of one pipeline, under one set of settings.
struct Run {
    app: App,
    engine: Mutex<Option<Arc<Engine>>>,
    has_ended: CancellationToken,
}

/// A run that is yet to start. After a reload it has passed its trial.
struct Next {
    app: App,
    tried: Option<(Arc<Engine>, Reload)>,
}

struct Pipelines {
    stop: CancellationToken,
    monitor: Option<Arc<Monitor>>,
    current: BTreeMap<String, Arc<Run>>,
    running: FuturesUnordered<LocalBoxFuture<'static, (Arc<Run>, Result<()>)>>,
}

pub async fn follow(
    common: &Common,
    load: impl Fn() -> Result<Vec<Config>>,
    metrics: Option<ListenAddress>,
    stop: CancellationToken,
) -> Result<Exit> {
    let (mut hangups, configs) = (hangups()?, load()?);
    let had_file = Cell::new(has_content(common));
    // A file that is being replaced would otherwise lift every exclusion and filter.
    let load_again = || match (had_file.get(), has_content(common)) {
        (true, false) => Err(Error::usage("the file is missing or empty", "Put it back, and send SIGHUP again")),
        (_, has_file) => load().inspect(|_| had_file.set(has_file)),
    };
    let address = metrics.or(configs[0].metrics);
    let monitor = match address {
        Some(address) => Some(Monitor::serve(address, configs[0].metrics_token.clone()).await?),
        None => None,
    };
    let mut pipelines = Pipelines { stop, monitor, current: BTreeMap::new(), running: FuturesUnordered::new() };
    for config in configs {
        pipelines.start(Next { app: App::new(config, pipelines.stop.child_token()), tried: None }, Vec::new());
    }
    let mut trial = None::<LocalBoxFuture<'static, Result<Vec<Option<Next>>>>>;
    let (mut names, mut token, mut failures) = (Vec::new(), None, BTreeMap::new());
    loop {
        tokio::select! {
            ended = pipelines.running.next() => match ended {
                Some((run, outcome)) => failures.extend(pipelines.note_end(&run, outcome)),
                None => break,
            },
            Some(()) = hangups.recv(), if trial.is_none() => match load_again() {
                Ok(configs) => {
                    if metrics.or(configs[0].metrics).map(|now| now.0) != address.map(|then| then.0) {
                        tracing::warn!("`metrics` changes only with a restart");
                    }
                    names = configs.iter().map(|config| config.name.clone()).collect();
                    token.clone_from(&configs[0].metrics_token);
                    trial = Some(try_out(pipelines.current.clone(), configs, pipelines.stop.clone()).boxed_local());
                }
                Err(error) => pipelines.refuse_reload(&error),
            },
            Some(tried) = futures_util::future::OptionFuture::from(trial.as_mut()) => {
                trial = None;
                match tried {
                    Ok(next) => {
                        failures.clear();
                        pipelines.monitor.iter().for_each(|monitor| monitor.note_reload(Ok(token.take())));
                        pipelines.replace(&names, next.into_iter().flatten().collect());
                    }
                    Err(error) => pipelines.refuse_reload(&error),
                }
            }
        }
    }
    if let Some(error) = failures.into_values().next() {
        return Err(error);
    }
    tracing::info!("stopped");
    Ok(Exit::Done)
}

/// Gives a new run for each pipeline whose settings have changed, or that has failed. Nothing is changed yet.
async fn try_out(
    current: BTreeMap<String, Arc<Run>>,
    configs: Vec<Config>,
    stop: CancellationToken,
) -> Result<Vec<Option<Next>>> {
    let try_one = async |config: Config| {
        let old = current.get(&config.name);
        if old.is_some_and(|old| !old.has_ended.is_cancelled() && old.app.config.runs_like(&config)) {
            return Ok(None);
        }
        let old_engine = old.and_then(|old| old.engine.lock().clone());
        let mut app = App::new(config, stop.child_token());
        if let Some(engine) = &old_engine {
            app = app.counting_on(engine);
        }
        let trial = async {
            let engine = app.engine_to_fill(Patience::Endless).await?;
            Reload::try_out(old_engine.as_deref(), &engine).await.map(|reload| (engine, reload))
        };
        let too_slow =
            || Error::new(Class::Transient, "a server has not answered").next("Send SIGHUP again once it does");
        match timeout(TRIAL_TIME, trial.instrument(span(&app))).await.unwrap_or_else(|_| Err(too_slow())) {
            Ok(tried) => Ok(Some(Next { app, tried: Some(tried) })),
            Err(error) if app.config.is_among_shards => Err(error.about(&app.config.name)),
            Err(error) => Err(error),
        }
    };
    futures_util::future::try_join_all(configs.into_iter().map(try_one)).await
}

impl Pipelines {
    /// It begins once the `earlier` runs have ended.
    fn start(&mut self, Next { mut app, tried }: Next, earlier: Vec<Arc<Run>>) {
        app.subject = self.monitor.as_ref().map(|monitor| monitor.subject(&app.config.name));
        let run = Arc::new(Run { app, engine: Mutex::default(), has_ended: CancellationToken::new() });
        self.current.insert(run.app.config.name.clone(), run.clone());
        let span = span(&run.app);
        let work = async move {
            for earlier in earlier {
                earlier.has_ended.cancelled().await;
            }
            let outcome = Box::pin(run.run(tried)).await;
            run.has_ended.cancel();
            (run, outcome)
        };
        self.running.push(work.instrument(span).boxed_local());
    }

    /// Stops the pipelines that are not among `names`, and those that have a `next` run.
    fn replace(&mut self, names: &[String], next: Vec<Next>) {
        let is_replaced = |name: &String| next.iter().any(|next| next.app.config.name == *name);
        let ending: Vec<_> =
            self.current.extract_if(.., |name, _| !names.contains(name) || is_replaced(name)).collect();
        for (name, run) in &ending {
            run.app.stop.cancel();
            if !names.contains(name) {
                tracing::warn!(
                    pipeline = name,
                    "it has left the file; its rows stay in the target, and nothing follows them"
                );
                self.monitor.iter().for_each(|monitor| monitor.remove(name));
            }
        }
        if next.is_empty() && ending.is_empty() {
            tracing::info!("reloaded the configuration, which has not changed");
        } else {
            tracing::info!("reloaded the configuration; tables whose settings are the same go on from their offsets");
        }
        for next in next {
            self.start(next, ending.iter().map(|(_, run)| run.clone()).collect());
        }
    }

    fn refuse_reload(&self, error: &Error) {
        tracing::error!(%error, "the configuration was not reloaded, and the old one stays in force");
        self.monitor.iter().for_each(|monitor| monitor.note_reload(Err(error.clone())));
    }

    /// Gives its failure, unless it has been replaced.
    fn note_end(&self, run: &Arc<Run>, outcome: Result<()>) -> Option<(String, Error)> {
        let name = &run.app.config.name;
        let error = outcome.err().filter(|error| error.class != Class::Interrupted)?;
        if !self.current.get(name).is_some_and(|current| Arc::ptr_eq(current, run)) {
            tracing::warn!(%error, "the run under the old settings has ended with an error");
            return None;
        }
        run.app.subject.iter().for_each(|subject| subject.note_failure(&error));
        if !self.running.is_empty() {
            tracing::error!(shard = name, %error, "this shard has ended, until SIGHUP; the others go on");
        }
        Some((name.clone(), if run.app.config.is_among_shards { error.about(name) } else { error }))
    }
}

impl Run {
    async fn run(&self, tried: Option<(Arc<Engine>, Reload)>) -> Result<()> {
        let config = &self.app.config;
        let engine = match tried {
            Some((engine, reload)) => {
                reload.apply(&engine).await?;
                self.app.subject.iter().for_each(|subject| subject.show(&engine));
                engine
            }
            None => self.app.engine_to_fill(Patience::Endless).await?,
        };
        *self.engine.lock() = Some(engine.clone());
        tracing::info!(pipeline = config.name, "syncing {} to {}", config.source()?, config.target()?);
        run_as(Role::Follow, &engine).await.map(drop)
    }
}
