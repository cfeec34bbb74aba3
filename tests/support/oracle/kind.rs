//! The PostgreSQL types whose values mean something other than their text.

use crate::support::Session;

#[derive(Debug)]
pub enum Kind {
    Boolean,
    Decimal,
    Money,
    Real,
    Double,
    Bytes,
    /// `time` and `timestamp`.
    Clock,
    /// `timestamptz`.
    Instant,
    Json,
    Array {
        element: Box<Kind>,
        delimiter: char,
    },
    Text,
}

impl Kind {
    pub async fn of_type(source: &Session, oid: &str) -> Self {
        let sql = format!(
            "SELECT oid::regtype, typbasetype, typoutput = 'array_out'::regproc, typelem, typdelim
             FROM pg_type WHERE oid = {oid}"
        );
        let row: Vec<_> = source.rows(&sql).await.into_iter().flatten().flatten().collect();
        let [name, base, is_array, element, delimiter] = row.as_slice() else {
            panic!("no type has the oid {oid}");
        };
        if base != "0" {
            return Box::pin(Self::of_type(source, base)).await;
        }
        if is_array == "t" {
            let element = Box::new(Box::pin(Self::of_type(source, element)).await);
            return Self::Array { element, delimiter: delimiter.parse().expect("one character") };
        }
        match name.as_str() {
            "boolean" => Self::Boolean,
            "smallint" | "integer" | "bigint" | "numeric" => Self::Decimal,
            "money" => Self::Money,
            "real" => Self::Real,
            "double precision" => Self::Double,
            "bytea" => Self::Bytes,
            "time without time zone" | "timestamp without time zone" => Self::Clock,
            "timestamp with time zone" => Self::Instant,
            "json" | "jsonb" => Self::Json,
            _ => Self::Text,
        }
    }
}
