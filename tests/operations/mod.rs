//! Running in production: load, several processes, outages, credentials, metrics, poolers and replicas.

mod soak;
