//! Checking the SQL of a source's types when it comes from a message, and not from the source's own catalog.

/// Each method parses a text and prints it anew. It gives `None` for one that the server's catalog cannot have printed.
#[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only Kafka brings types in messages"))]
pub(crate) trait TypeGrammar: Sync {
    /// The values of `TableInfo::engine` whose types this is the grammar of.
    fn engines(&self) -> Vec<&'static str>;
    fn column_type(&self, declared: &str) -> Option<String>;
    /// The name of a type that users defined.
    fn user_type_name(&self, name: &str) -> Option<String>;
    /// A statement that defines such a type.
    fn user_type_definition(&self, statement: &str) -> Option<String>;
}
