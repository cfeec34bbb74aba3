//! One process's way to the servers. Every request and every reply is a step at which anything may happen.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rowtide_pipeline::{Class, Error, Result};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::failover::Pin;
use crate::recall::Recall;
use crate::rounds::View;
use crate::world::{Shared, World};

#[derive(Clone, Copy)]
pub enum Server {
    Source,
    Target,
    Store,
}

#[derive(Clone)]
pub struct Link {
    pub world: Shared,
    pub process: u32,
    /// Cancelled to drop all the process's tasks.
    pub crash: CancellationToken,
    /// Cancelled to ask it to stop.
    pub signal: CancellationToken,
    pub pin: Arc<Pin>,
    pub recall: Arc<Mutex<Recall>>,
    pub started: Instant,
    pub view: View,
    /// Cancelled once it has.
    pub has_taken_group: CancellationToken,
    /// By server.
    pub silent_until: Arc<Mutex<[Instant; 3]>>,
}

impl Link {
    pub fn new(world: &Shared, signal: CancellationToken) -> Self {
        let process = world.lock().witness.next_process();
        Self {
            world: world.clone(),
            process,
            crash: CancellationToken::new(),
            signal,
            pin: Arc::default(),
            recall: Arc::default(),
            started: Instant::now(),
            view: View::Present,
            has_taken_group: CancellationToken::new(),
            silent_until: Arc::new(Mutex::new([Instant::now(); 3])),
        }
    }

    /// A failure does not tell whether `act` was done.
    pub async fn call<T>(&self, server: Server, act: impl FnOnce(&mut World) -> T) -> Result<T> {
        let outcome = self.send(server, act).await?;
        self.step(server).await?;
        Ok(outcome)
    }

    /// The first half of a call.
    pub async fn send<T>(&self, server: Server, act: impl FnOnce(&mut World) -> T) -> Result<T> {
        self.step(server).await?;
        let world = &mut *self.world.lock();
        match server {
            Server::Source => self.pin.check(world)?,
            Server::Store if world.store.is_being_loaded => return Err(Error::new(Class::Changed, "no such table")),
            _ => {}
        }
        self.view.act(world, act)
    }

    pub async fn step(&self, server: Server) -> Result<()> {
        let (delay, is_lost) = self.draw();
        let run = self.run_of(server);
        if delay.is_zero() {
            // A loop of calls must not keep the other tasks from running.
            tokio::task::consume_budget().await;
        } else {
            sleep(delay).await;
        }
        let silent_until = self.silent_until.lock()[server as usize];
        if silent_until > Instant::now() {
            sleep_until(silent_until).await;
        }
        if self.crash.is_cancelled() {
            // Its tasks are dropped one after another, and none may act meanwhile.
            std::future::pending::<()>().await;
        }
        if is_lost || run != self.run_of(server) {
            return Err(Error::new(Class::Transient, "the connection was lost"));
        }
        Ok(())
    }

    fn run_of(&self, server: Server) -> u32 {
        let runs = &self.world.lock().runs;
        match server {
            Server::Source => runs.source,
            Server::Target => runs.target,
            Server::Store => runs.store,
        }
    }

    pub fn freeze(&self, time: Duration) {
        *self.silent_until.lock() = [Instant::now() + time; 3];
    }

    pub fn cut_off(&self, server: Server, time: Duration) {
        self.silent_until.lock()[server as usize] = Instant::now() + time;
    }

    fn draw(&self) -> (Duration, bool) {
        let world = &mut *self.world.lock();
        world.count_step();
        if world.mishap(world.scenario.accidents) {
            self.have_accident(world);
        }
        let delay = if world.mishap(world.scenario.holdups) {
            world.millis(20..600)
        } else if world.mishap(400) {
            world.millis(1..8)
        } else {
            Duration::ZERO
        };
        (delay, world.mishap(world.scenario.losses))
    }

    fn have_accident(&self, world: &mut World) {
        let process = self.process;
        let silence = world.scenario.lease.mul_f64(0.5 + 2.0 * world.rng.f64());
        match world.rng.u8(..5) {
            0 | 1 => {
                world.note(format_args!("process {process} crashes"));
                self.crash.cancel();
            }
            2 => {
                world.note(format_args!("process {process} is asked to stop"));
                self.signal.cancel();
            }
            3 => {
                world.note(format_args!("process {process} freezes for {silence:?}"));
                self.freeze(silence);
            }
            _ => {
                world.note(format_args!("process {process} cannot reach the store for {silence:?}"));
                self.cut_off(Server::Store, silence);
            }
        }
    }
}

pub fn unmodelled<T>() -> Result<T> {
    panic!("the engine asked for something that the simulation has no model of")
}
