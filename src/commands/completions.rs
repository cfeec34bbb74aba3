//! `rowtide completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use rowtide_pipeline::Result;

use crate::cli::Cli;
use crate::exit::Exit;
use crate::terminal::print;

#[derive(Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn run(&self) -> Result<Exit> {
        // The generator panics on a closed pipe, so it writes to memory.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "rowtide", &mut script);
        print(&String::from_utf8_lossy(&script)).map(|()| Exit::Done)
    }
}
