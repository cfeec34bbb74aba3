//! Sources as people really keep them: inherited, oddly encoded, partly granted and locked.
