//! The source types whose values mean something other than their text.

use crate::support::Session;

#[derive(Debug)]
pub enum Kind {
    Boolean,
    Decimal,
    Money,
    Real,
    Double,
    /// An element of an array that the target holds as reals, and not as JSON's decimal digits.
    RealElement,
    Bytes,
    /// MySQL's `bit`.
    Bits,
    /// `time`, `timestamp` and `datetime`.
    Clock,
    /// `timestamptz`, and MySQL's `timestamp`.
    Instant,
    Json,
    Array {
        element: Box<Kind>,
        delimiter: char,
    },
    Text,
}

impl Kind {
    /// For a target whose arrays have typed elements.
    pub fn type_elements(&mut self) {
        if let Self::Array { element, .. } = self
            && matches!(**element, Self::Real)
        {
            **element = Self::RealElement;
        }
    }

    pub fn of_mysql_type(declared: &str) -> Self {
        match declared.split(['(', ' ']).next().unwrap_or_default().trim_start_matches("multi") {
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "year" => Self::Decimal,
            "float" => Self::Real,
            "double" => Self::Double,
            "bit" => Self::Bits,
            "time" | "datetime" => Self::Clock,
            "timestamp" => Self::Instant,
            "json" => Self::Json,
            "point" | "linestring" | "polygon" => Self::Bytes,
            name if name.ends_with("binary") || name.ends_with("blob") || name.starts_with("geom") => Self::Bytes,
            _ => Self::Text,
        }
    }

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
