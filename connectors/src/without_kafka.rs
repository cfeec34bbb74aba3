//! What takes the place of `kafka` in a build without that feature.
//!
//! It is compiled for every build's tests, which saves them a second build.

use std::sync::Arc;

use rowtide_pipeline::{Error, Result, Sink, SourceConnector};

use crate::sql::Pool;
use crate::{Address, Options};

pub(crate) fn source(address: &Address, _: &Options) -> Result<Arc<dyn SourceConnector>> {
    Err(left_out(address))
}

pub(crate) fn sink(address: &Address, _: Pool, _: &Options) -> Result<Arc<dyn Sink>> {
    Err(left_out(address))
}

fn left_out(address: &Address) -> Error {
    Error::usage(
        format!("the {} is Kafka, and this rowtide was built without its `kafka` feature", address.role),
        "Install it again without --no-default-features",
    )
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use rowtide_pipeline::Class;

    use super::*;
    use crate::sql::Usage;

    #[test]
    fn a_kafka_url_is_refused_with_the_reason() {
        let address = |role, text| Address::parse(role, text).expect("an address");
        let (kafka, state) = (address("target", "kafka://127.0.0.1/shop"), address("state", "sqlite:state.sqlite"));
        let options = Options {
            pipeline: "default".into(),
            connections: 1,
            max_connections: 4,
            statement_timeout: Duration::ZERO,
            stopwatch: Default::default(),
            ddl: true,
            into_kafka: true,
        };
        let state = Pool::new(crate::driver(&state, Usage::State).expect("a driver"), 1, &options);
        for refusal in [source(&kafka, &options).err(), sink(&kafka, state, &options).err()] {
            assert!(
                refusal.is_some_and(|error| error.class == Class::Usage && error.cause.contains("`kafka` feature"))
            );
        }
    }
}
