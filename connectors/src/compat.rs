//! What the first release exported, in terms of the traits that it had.
#![allow(deprecated)]

use std::sync::Arc;

use rowtide_pipeline::{Result, Source, StateStore, as_source, as_state_store};

use crate::{Address, Options, open_source, open_store};

#[deprecated = "use `open_source`"]
pub fn source(address: &Address, options: &Options) -> Result<Arc<dyn Source>> {
    open_source(address, options).map(as_source)
}

#[deprecated = "use `open_store`"]
pub fn state_store(address: &Address, options: &Options) -> Result<Arc<dyn StateStore>> {
    open_store(address, options).map(as_state_store)
}
