//! Sources as people really keep them: inherited, oddly encoded, partly granted and locked.

mod cascades;
mod character_sets;
mod encodings;
mod grants;
mod inheritance;
mod key_order;
mod locks;
mod postgres_types;
