//! `rowtide man-pages`, which is for packagers and is left out of the help.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use rowtide_pipeline::{Error, Result};

use crate::cli::Cli;
use crate::exit::Exit;

#[derive(Args)]
pub struct ManPages {
    /// The folder to write them into
    folder: PathBuf,
}

impl ManPages {
    pub fn run(&self) -> Result<Exit> {
        clap_mangen::generate_to(Cli::command(), &self.folder).map(|()| Exit::Done).map_err(|why| {
            Error::usage(format!("cannot write into {}: {why}", self.folder.display()), "Name a folder that exists")
        })
    }
}
