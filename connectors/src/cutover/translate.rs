//! Translates an expression for another kind of server. Only what is listed here is known to mean the same there, and
//! anything else gives `None`. Each part has a type, as the same operator can mean different things for different ones.

use rowtide_pipeline::Misfit;
use rowtide_schemas::{Kind, Number, TableName};
use sqlparser::ast::{
    BinaryOperator, Expr, Function as Call, FunctionArg, FunctionArgExpr, FunctionArguments, InTarget, UnaryOperator,
    Value,
};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::flavor::Function;
use super::plan::{Copied, Pair, Plan, Side};
use crate::sink::converter;
use crate::sql::list;
use crate::values::{ColumnConverter, Conversion};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Type {
    Null,
    Bool,
    Integer,
    Decimal,
    Float,
    Text,
    Date,
    Timestamp {
        zoned: bool,
    },
    /// Its values have one order in both servers, but no operator is known for them.
    Ordered,
    /// It can be tested for NULL, and for being equal to a constant.
    Opaque,
}

struct Typed {
    sql: String,
    of: Type,
}

pub(super) struct Translator<'a> {
    plan: &'a Plan<'a>,
    table: &'a Copied,
}

impl Type {
    fn is_number(self) -> bool {
        matches!(self, Self::Bool | Self::Integer | Self::Decimal | Self::Float)
    }

    /// The type that both are compared or chosen among as.
    fn with(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Null, any) | (any, Self::Null) => Some(any),
            (Self::Opaque | Self::Ordered, _) => None,
            _ if self == other => Some(self),
            _ if self.is_number() && other.is_number() => {
                [Self::Float, Self::Decimal, Self::Integer].into_iter().find(|widest| [self, other].contains(widest))
            }
            _ => None,
        }
    }
}

impl Typed {
    fn new(of: Type, sql: impl Into<String>) -> Option<Self> {
        Some(Self { sql: sql.into(), of })
    }

    /// MySQL takes a truth for a number and a number for a truth, and PostgreSQL neither.
    fn into_sql(self, wanted: Type) -> Option<String> {
        let sql = self.sql;
        match (self.of, wanted) {
            (Type::Null, _) => Some(sql),
            (own, _) if own == wanted => Some(sql),
            (Type::Integer, Type::Bool) => Some(format!("({sql} <> 0)")),
            (Type::Bool, _) if wanted.is_number() => {
                Some(format!("(CASE WHEN {sql} THEN 1 WHEN NOT {sql} THEN 0 END)"))
            }
            (own, _) => (own.is_number() && wanted.is_number() && wanted != Type::Bool).then_some(sql),
        }
    }
}

impl<'a> Translator<'a> {
    pub fn new(plan: &'a Plan<'a>, table: &'a Copied) -> Self {
        Self { plan, table }
    }

    pub fn condition(&self, sql: &str) -> Option<String> {
        self.typed(&self.parse(sql)?)?.into_sql(Type::Bool)
    }

    pub fn value(&self, sql: &str) -> Option<String> {
        Some(self.typed(&self.parse(sql)?)?.sql)
    }

    /// `sql` unchanged, if it means the same for `column` in the target.
    pub fn as_it_is(&self, column: Pair<'_>, sql: &str) -> Option<String> {
        let all = self.table.source.columns.iter().map(|column| &column.name);
        let named = all.filter(|name| **name == column.spec.source.name || sql.contains(*name)).cloned();
        // MariaDB names a sequence with its database, which is the source's.
        let names_database = sql.contains("nextval(`");
        (self.table.takes_as_is(&named.collect::<Vec<_>>()) && column.is_exact() && !names_database)
            .then(|| sql.to_owned())
    }

    /// The value of `sql`, if that is a constant.
    pub fn constant_in(&self, sql: &str) -> Option<String> {
        constant(&self.parse(sql)?).and_then(|cell| String::from_utf8(cell).ok())
    }

    /// Whether both sides give `column` a constant number or text as its default, and not the same one.
    pub fn has_other_default(&self, column: Pair<'_>, sql: &str) -> Option<bool> {
        let value = |sql: &str| String::from_utf8(constant(&parse(self.plan.target, sql)?)?).ok();
        let (wanted, found) = (value(&self.value_for(column, sql)?)?, value(column.now.default.as_ref()?)?);
        match self.type_of(column) {
            Type::Text => Some(wanted != found),
            Type::Bool => Some(wanted.starts_with(['t', '1']) != found.starts_with(['t', '1'])),
            of => (wanted.parse::<f64>().ok()? != found.parse::<f64>().ok()?).then_some(of.is_number()),
        }
    }

    /// `sql` as what `column` is filled with.
    pub fn value_for(&self, column: Pair<'_>, sql: &str) -> Option<String> {
        let parsed = self.parse(sql)?;
        if let Some(cell) = constant(&parsed) {
            return self.literal_for(column, &cell);
        }
        let (source, target) = (&column.spec.source.kind, &column.target.column.kind);
        let called = call_in(&parsed, source).and_then(|call| Some((name_of(call), arguments(call)?)));
        match (called.as_ref().map(|(name, arguments)| (name.as_str(), &arguments[..])), source, target) {
            (Some(("json_array", [])), ..) => self.literal_for(column, b"[]"),
            (Some(("json_object", [])), ..) => self.literal_for(column, b"{}"),
            (Some(("gen_random_uuid" | "uuid_generate_v4" | "uuidv4" | "uuid", [])), ..) => self.random_uuid(column),
            // An instant is stored as its time in UTC, whatever the zone of the session that writes it.
            (Some((name, _)), Kind::Timestamp { zoned, .. }, Kind::Timestamp { precision, zoned: is_zoned })
                if is_now(name) =>
            {
                self.spell(Function::Now { precision: *precision, in_utc: *zoned && !is_zoned })
            }
            (Some(("utc_timestamp", _)), _, Kind::Timestamp { precision, zoned }) => {
                self.spell(Function::Now { precision: *precision, in_utc: !zoned })
            }
            (Some((name, _)), _, Kind::Date) if is_now(name) => Some("(CURRENT_DATE)".into()),
            _ => self.typed(&parsed)?.into_sql(self.type_of(column)),
        }
    }

    fn random_uuid(&self, column: Pair<'_>) -> Option<String> {
        let target = &column.target.column;
        let uuid = self.spell(Function::RandomUuid { as_text: target.kind != Kind::Uuid })?;
        match (&target.kind, self.converter(column).conversion) {
            (Kind::Bytes, Some(_)) => self.spell(Function::UuidBytes(&uuid)),
            (Kind::Text { .. }, Some(_)) => Some(format!("replace({uuid}, '-', '')")),
            (Kind::Uuid | Kind::Text { .. } | Kind::Other, _) => Some(uuid),
            _ => None,
        }
    }

    fn parse(&self, sql: &str) -> Option<Expr> {
        parse(self.plan.source, sql)
    }

    fn spell(&self, function: Function<'_>) -> Option<String> {
        self.plan.target.flavor.spell(self.table.dialect, function)
    }

    fn converter(&self, column: Pair<'_>) -> ColumnConverter {
        converter(self.table.dialect, &self.table.spec, column.position, column.target)
    }

    /// A constant goes through the column's own conversion, as its rows do.
    fn literal_for(&self, column: Pair<'_>, text: &[u8]) -> Option<String> {
        let cell = match column.spec.source.kind {
            Kind::Bool => [b"0", b"1"][usize::from(matches!(text, b"t" | b"true" | b"1"))].to_vec(),
            Kind::Bits { length } => format!("{:0>1$}", std::str::from_utf8(text).ok()?, length as usize).into_bytes(),
            ref kind => self.plan.source.dialect.decode(kind, text).into_owned(),
        };
        let converter = ColumnConverter { misfit: Misfit::Park, ..self.converter(column) };
        let fitted = converter.fit(Some(&cell)).ok()?;
        Some(
            fitted.map_or_else(|| "NULL".into(), |fitted| self.table.dialect.literal(&converter.target, &fitted.value)),
        )
    }

    fn column(&self, expression: &Expr) -> Option<Pair<'a>> {
        match expression {
            Expr::Nested(inner) => self.column(inner),
            Expr::Cast { expr, data_type, .. } if data_type.to_string().eq_ignore_ascii_case("text") => {
                self.column(expr).filter(|pair| self.type_of(*pair) == Type::Text)
            }
            Expr::Identifier(name) => self.table.pair(&name.value),
            _ => None,
        }
    }

    fn type_of(&self, column: Pair<'_>) -> Type {
        let (source, target) = (&column.spec.source.kind, &column.target.column.kind);
        match (self.converter(column).conversion, source, target) {
            (Some(Conversion::ToInterval { .. } | Conversion::ToMicroseconds), ..) => Type::Ordered,
            (Some(_), ..) => Type::Opaque,
            (_, Kind::Bool | Kind::Int { .. }, Kind::Bool) => Type::Bool,
            (_, Kind::Bool | Kind::Int { .. }, Kind::Int { .. } | Kind::Decimal(_)) => Type::Integer,
            (_, Kind::Decimal(_), Kind::Decimal(_)) => Type::Decimal,
            (_, Kind::Float32 | Kind::Float64, Kind::Float32 | Kind::Float64) => Type::Float,
            (_, Kind::Text { padded: false, .. }, Kind::Text { .. }) => Type::Text,
            (_, Kind::Date, Kind::Date) => Type::Date,
            (_, Kind::Timestamp { zoned, .. }, Kind::Timestamp { .. }) => Type::Timestamp { zoned: *zoned },
            (_, Kind::Time { .. }, Kind::Time { .. } | Kind::Duration { .. }) => Type::Ordered,
            _ => Type::Opaque,
        }
    }

    fn typed(&self, expression: &Expr) -> Option<Typed> {
        let truth = |inner: &Expr| self.typed(inner)?.into_sql(Type::Bool);
        let test = |sql: String| Typed::new(Type::Bool, format!("({sql})"));
        let not = |negated: bool| if negated { "NOT " } else { "" };
        match expression {
            Expr::Nested(inner) | Expr::Prefixed { value: inner, .. } => self.typed(inner),
            Expr::Identifier(name) => {
                let column = self.table.pair(&name.value)?;
                Typed::new(self.type_of(column), self.table.dialect.name(&column.target.column.name).to_string())
            }
            Expr::Value(value) => match &value.value {
                Value::Null => Typed::new(Type::Null, "NULL"),
                Value::Boolean(truth) => Typed::new(Type::Bool, truth.to_string()),
                Value::Number(number, _) => number_of(number),
                Value::SingleQuotedString(text) => Typed::new(Type::Text, self.table.dialect.text(text)),
                _ => None,
            },
            Expr::Cast { expr, data_type, .. } => self.cast(expr, &data_type.to_string().to_lowercase()),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => test(format!("NOT {}", truth(expr)?)),
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => {
                let inner = self.typed(expr).filter(|inner| inner.of.is_number() && inner.of != Type::Bool)?;
                Typed::new(inner.of, format!("(- {})", inner.sql))
            }
            Expr::IsNull(inner) => test(format!("{} IS NULL", self.typed(inner)?.sql)),
            Expr::IsNotNull(inner) => test(format!("{} IS NOT NULL", self.typed(inner)?.sql)),
            Expr::IsTrue(inner) => test(format!("{} IS TRUE", truth(inner)?)),
            Expr::IsNotTrue(inner) => test(format!("{} IS NOT TRUE", truth(inner)?)),
            Expr::IsFalse(inner) => test(format!("{} IS FALSE", truth(inner)?)),
            Expr::IsNotFalse(inner) => test(format!("{} IS NOT FALSE", truth(inner)?)),
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Between { expr, negated, low, high } => {
                let (above, below) = (self.compare(expr, ">=", low)?, self.compare(expr, "<=", high)?);
                test(format!("{}({above} AND {below})", not(*negated)))
            }
            Expr::In { expr, target: InTarget::List(items), negated, .. } => {
                test(format!("{}{}", not(*negated), self.any_of(expr, items)?))
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
                test(self.any_of(left, elements(right)?)?)
            }
            Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => {
                test(format!("NOT {}", self.any_of(left, elements(right)?)?))
            }
            Expr::Like { negated, any: false, expr, pattern, escape_char: None } => {
                self.like(expr, not(*negated), pattern)
            }
            Expr::Trim { expr, trim_where: None, trim_what: None, trim_characters: None } => {
                self.of_text("trim", Type::Text, expr)
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let when = |condition: &Expr| {
                    operand.as_ref().map_or_else(|| truth(condition), |operand| self.compare(operand, "=", condition))
                };
                let tests: Vec<_> = conditions.iter().map(|case| when(&case.condition)).collect::<Option<_>>()?;
                let (of, results) =
                    self.alike(conditions.iter().map(|case| &case.result).chain(else_result.as_deref()))?;
                let cases: Vec<_> =
                    tests.iter().zip(&results).map(|(test, result)| format!("WHEN {test} THEN {result}")).collect();
                Typed::new(
                    of,
                    format!(
                        "(CASE {} ELSE {} END)",
                        cases.join(" "),
                        results.get(tests.len()).map_or("NULL", String::as_str)
                    ),
                )
            }
            Expr::Function(call) => self.call(&name_of(call), &arguments(call)?),
            _ => None,
        }
    }

    /// Only the casts that PostgreSQL adds by itself, which change no value.
    fn cast(&self, inner: &Expr, to: &str) -> Option<Typed> {
        let number = || number_of(std::str::from_utf8(&constant(inner)?).ok()?);
        let typed = self.typed(inner)?;
        match (to, typed.of) {
            (_, Type::Null) | ("text" | "character varying" | "varchar", Type::Text) => Some(typed),
            ("text", Type::Integer) => Typed::new(Type::Text, self.spell(Function::IntegerAsText(&typed.sql))?),
            ("integer" | "bigint" | "smallint" | "numeric" | "double precision", Type::Text) => number(),
            ("integer" | "bigint", Type::Integer) => Some(typed),
            ("numeric", Type::Integer | Type::Decimal) => Typed::new(Type::Decimal, typed.sql),
            ("double precision", Type::Integer | Type::Decimal | Type::Float) => Typed::new(Type::Float, typed.sql),
            _ => None,
        }
    }

    fn binary(&self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Option<Typed> {
        use BinaryOperator::{
            And, Eq, Gt, GtEq, Lt, LtEq, Minus, Multiply, NotEq, Or, PGLikeMatch, PGNotLikeMatch, Plus, StringConcat,
        };
        match operator {
            Eq | NotEq | Gt | GtEq | Lt | LtEq => {
                Typed::new(Type::Bool, self.compare(left, &operator.to_string(), right)?)
            }
            And | Or => {
                let (left, right) = (self.typed(left)?.into_sql(Type::Bool)?, self.typed(right)?.into_sql(Type::Bool)?);
                Typed::new(Type::Bool, format!("({left} {operator} {right})"))
            }
            // Division is left out, as the servers round its result differently.
            Plus | Minus | Multiply => {
                let (left, right) = (self.typed(left)?, self.typed(right)?);
                let of = left.of.with(right.of)?.with(Type::Integer)?;
                let left = left.into_sql(of)?;
                let left = if of == Type::Integer { self.spell(Function::Widened(&left))? } else { left };
                Typed::new(of, format!("({left} {operator} {})", right.into_sql(of)?))
            }
            StringConcat => self.concatenation(&[left, right]),
            PGLikeMatch => self.like(left, "", right),
            PGNotLikeMatch => self.like(left, "NOT ", right),
            _ => None,
        }
    }

    fn compare(&self, left: &Expr, operator: &str, right: &Expr) -> Option<String> {
        let as_value_of = |column: &Expr, other: &Expr| {
            let column = self.column(column)?;
            Typed::new(self.type_of(column), self.literal_for(column, &constant(other)?)?)
        };
        let (of, sides) = match (as_value_of(right, left), as_value_of(left, right)) {
            (Some(left), _) => (left.of, vec![left.sql, self.typed(right)?.sql]),
            (_, Some(right)) => (right.of, vec![self.typed(left)?.sql, right.sql]),
            _ => self.alike([left, right].into_iter())?,
        };
        // Each server orders text by a collation of its own.
        let is_exact = matches!(operator, "=" | "<>") || !matches!(of, Type::Text | Type::Opaque);
        is_exact.then(|| format!("({} {operator} {})", sides[0], sides[1]))
    }

    fn any_of(&self, value: &Expr, items: &[Expr]) -> Option<String> {
        let equal: Vec<_> = items.iter().map(|item| self.compare(value, "=", item)).collect::<Option<_>>()?;
        (!equal.is_empty()).then(|| format!("({})", equal.join(" OR ")))
    }

    fn like(&self, text: &Expr, not: &str, pattern: &Expr) -> Option<Typed> {
        let (text, pattern) = (self.typed(text)?.into_sql(Type::Text)?, self.typed(pattern)?.into_sql(Type::Text)?);
        Typed::new(Type::Bool, format!("({text} {not}LIKE {pattern})"))
    }

    /// The expressions, all as the one type that they share.
    fn alike<'e>(&self, expressions: impl Iterator<Item = &'e Expr>) -> Option<(Type, Vec<String>)> {
        let all: Vec<_> = expressions.map(|expression| self.typed(expression)).collect::<Option<_>>()?;
        let of = all.iter().try_fold(Type::Null, |of, typed| of.with(typed.of))?;
        Some((of, all.into_iter().map(|typed| typed.into_sql(of)).collect::<Option<_>>()?))
    }

    fn of_text(&self, function: &str, gives: Type, text: &Expr) -> Option<Typed> {
        Typed::new(gives, format!("{function}({})", self.typed(text)?.into_sql(Type::Text)?))
    }

    fn concatenation(&self, parts: &[&Expr]) -> Option<Typed> {
        let text = |part: &&Expr| match self.typed(part)? {
            Typed { sql, of: Type::Integer } => self.spell(Function::IntegerAsText(&sql)),
            typed => typed.into_sql(Type::Text),
        };
        Typed::new(
            Type::Text,
            self.spell(Function::Concatenation(&parts.iter().map(text).collect::<Option<Vec<_>>>()?))?,
        )
    }

    fn call(&self, name: &str, arguments: &[&Expr]) -> Option<Typed> {
        let is_from_mysql = self.plan.source.flavor.manner().searches_by_collation;
        match (name, arguments) {
            ("lower" | "lcase", [text]) => self.of_text("lower", Type::Text, text),
            ("upper" | "ucase", [text]) => self.of_text("upper", Type::Text, text),
            ("btrim", [text]) => self.of_text("trim", Type::Text, text),
            ("md5" | "ltrim" | "rtrim", [text]) => self.of_text(name, Type::Text, text),
            ("length", [text]) if is_from_mysql => self.of_text("octet_length", Type::Integer, text),
            ("length" | "char_length" | "character_length", [text]) => self.of_text("char_length", Type::Integer, text),
            ("octet_length", [text]) => self.of_text(name, Type::Integer, text),
            // PostgreSQL's passes over NULLs.
            ("concat", parts) if is_from_mysql => self.concatenation(parts),
            ("abs", [number]) => {
                let number = self.typed(number).filter(|number| number.of.is_number() && number.of != Type::Bool)?;
                Typed::new(number.of, format!("abs({})", number.sql))
            }
            ("coalesce" | "ifnull" | "nullif", [_, _, ..]) => {
                let (of, all) = self.alike(arguments.iter().copied())?;
                Typed::new(of, format!("{}({})", if name == "nullif" { name } else { "coalesce" }, list(all)))
            }
            ("if", [test, then, otherwise]) => {
                let (test, (of, all)) =
                    (self.typed(test)?.into_sql(Type::Bool)?, self.alike([*then, *otherwise].into_iter())?);
                Typed::new(of, format!("(CASE WHEN {test} THEN {} ELSE {} END)", all[0], all[1]))
            }
            ("current_date" | "curdate", []) => Typed::new(Type::Date, "(CURRENT_DATE)"),
            ("nextval", [sequence]) => {
                let name = self.plan.sequences.get(&self.sequence_in(sequence)?.to_string())?;
                Typed::new(Type::Integer, self.spell(Function::NextValue(name))?)
            }
            _ => None,
        }
    }

    fn sequence_in(&self, argument: &Expr) -> Option<TableName> {
        let named = constant(argument).and_then(|text| self.parse(std::str::from_utf8(&text).ok()?));
        match named.as_ref().unwrap_or(argument) {
            Expr::Identifier(name) => {
                Some(TableName { schema: self.plan.source.schema_name.clone(), name: name.value.clone() })
            }
            Expr::CompoundIdentifier(names) => {
                Some(TableName { schema: names.first()?.value.clone(), name: names.last()?.value.clone() })
            }
            _ => None,
        }
    }
}

fn parse(side: &Side, sql: &str) -> Option<Expr> {
    let grammar = side.flavor.grammar();
    let mut tokens = Tokenizer::new(&*grammar, sql).tokenize().ok()?;
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    // PostgreSQL prints `trim(a)` as `TRIM(BOTH FROM a)`, which the parser does not know.
    while let Some(at) = tokens.windows(2).position(|pair| pair == ["BOTH", "FROM"].map(Token::make_keyword)) {
        tokens.drain(at..at + 2);
    }
    let mut parser = Parser::new(&*grammar).with_tokens(tokens);
    parser.parse_expr().ok().filter(|_| parser.peek_token().token == Token::EOF)
}

/// Without brackets and casts.
fn bare(expression: &Expr) -> &Expr {
    match expression {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } | Expr::Prefixed { value: inner, .. } => bare(inner),
        other => other,
    }
}

/// The call whose result goes into a column of this `kind`. A cast to another kind, as in `now()::date`, would change it.
fn call_in<'e>(expression: &'e Expr, kind: &Kind) -> Option<&'e Call> {
    match expression {
        Expr::Function(call) => Some(call),
        Expr::Nested(inner) => call_in(inner, kind),
        Expr::Cast { expr, data_type, .. } => {
            let names: &[&str] = match kind {
                Kind::Text { .. } => &["text", "character varying"],
                Kind::Date => &["date"],
                Kind::Timestamp { zoned: false, .. } => &["timestamp without time zone"],
                _ => &[],
            };
            call_in(expr, kind).filter(|_| names.contains(&data_type.to_string().to_lowercase().as_str()))
        }
        _ => None,
    }
}

fn constant(expression: &Expr) -> Option<Vec<u8>> {
    match bare(expression) {
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Some([b"-", &constant(expr)?[..]].concat()),
        Expr::Value(value) => match &value.value {
            Value::Number(text, _)
            | Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::SingleQuotedByteStringLiteral(text) => Some(text.clone().into_bytes()),
            Value::Boolean(truth) => Some(u8::from(*truth).to_string().into_bytes()),
            Value::HexStringLiteral(digits) => hex::decode(digits).ok(),
            _ => None,
        },
        _ => None,
    }
}

fn number_of(text: &str) -> Option<Typed> {
    Number::parse(text)?;
    Typed::new(if text.parse::<i128>().is_ok() { Type::Integer } else { Type::Decimal }, format!("({text})"))
}

fn elements(array: &Expr) -> Option<&[Expr]> {
    if let Expr::Array(array) = bare(array) { Some(&array.elem) } else { None }
}

/// Without its schema.
fn name_of(call: &Call) -> String {
    call.name.0.last().map(ToString::to_string).unwrap_or_default().to_lowercase()
}

fn arguments(call: &Call) -> Option<Vec<&Expr>> {
    let plain = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expression)) => Some(expression),
        _ => None,
    };
    match &call.args {
        FunctionArguments::None => Some(Vec::new()),
        FunctionArguments::List(list) => list.args.iter().map(plain).collect(),
        FunctionArguments::Subquery(_) => None,
    }
}

fn is_now(function: &str) -> bool {
    let names = [
        "now",
        "current_timestamp",
        "localtimestamp",
        "statement_timestamp",
        "transaction_timestamp",
        "clock_timestamp",
    ];
    names.contains(&function)
}
