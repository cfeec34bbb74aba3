//! Every type that a PostgreSQL column can have, with the values to try.

pub struct Type {
    pub source: &'static str,
    /// As MySQL's catalog spells it.
    pub target: &'static str,
    /// A regular expression for values that must arrive.
    pub ordinary: &'static str,
    /// One for values that may be parked.
    pub odd: Option<&'static str>,
}

const fn fits(source: &'static str, target: &'static str, ordinary: &'static str) -> Type {
    Type { source, target, ordinary, odd: None }
}

const fn risky(source: &'static str, target: &'static str, ordinary: &'static str, odd: &'static str) -> Type {
    Type { source, target, ordinary, odd: Some(odd) }
}

const fn printed(source: &'static str, ordinary: &'static str) -> Type {
    fits(source, "longtext", ordinary)
}

pub const USER_TYPES: &str = "
    CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION cube;
    CREATE TYPE mood AS ENUM ('sad', 'Sad', 'it''s ok ', '');
    CREATE TYPE pair AS (n int, t text);
    CREATE TYPE span AS RANGE (subtype = float8);
    CREATE DOMAIN price AS numeric(8, 2);
    CREATE DOMAIN net_price AS price;
    CREATE DOMAIN flag AS boolean;
    CREATE DOMAIN tags AS text[]";

/// Types that only the server itself can make values of.
pub const INTERNAL: &str = "gtsvector pg_brin_bloom_summary pg_brin_minmax_multi_summary pg_dependencies pg_mcv_list \
    pg_ndistinct pg_node_tree";

const TEXT: &str = r#"(\PC|[\x01-\x20\x7f\\'"%_,{}]|\\N|NULL){0,12}"#;
const SHORT_TEXT: &str = r#"(\PC|[\t\n\r \\'"]){0,8}"#;
const ODD_DATE: &str = "-?infinity|0044-03-15 BC|[1-9][0-9]{4}-01-01";
const ODD_FLOAT: &str = "NaN|-?Infinity|-0|1e-40";
const MOMENT: &str =
    r"[0-9]{3}[2-8]-(0[1-9]|1[0-2])-[0-2][1-8] [01][0-9](:[0-5][0-9]){2}(\.[0-9]{1,6})?([+-]0[0-9](:30)?)?";
const POINTS: &str = r"\(-?[0-9]\.[0-9]{1,17},[0-4]\),\([0-9]e20,[5-9]\)";
const JSON: &str = concat!(
    r#"null|true|-?[1-9][0-9]{0,17}|"([a-zé😀 ']|\\[\\"nt/]|\\u00[1-9a-f]{2}){0,9}"|"#,
    r#"\{"b": ?\[(-?[0-9]\.[0-9]{1,13}, ){0,3}null\], "[aé]{0,3}":\{\}\}"#
);
const ODD_JSON: &str = r#"\[-?[1-9][0-9]{17,25}\]|0\.[0-9]{15,24}|[1-9]e-?[1-9][0-9]{0,2}|\{"a":1,"a":2\}|-0(\.0)?"#;

pub const TYPES: &[Type] = &[
    fits("boolean", "tinyint(1)", "t|f"),
    fits("smallint", "smallint", "-?[0-9]{1,4}|32767|-32768"),
    fits("integer", "int", "-?[0-9]{1,9}|2147483647|-2147483648"),
    fits("bigint", "bigint", "-?[0-9]{1,18}|9223372036854775807|-9223372036854775808"),
    risky("real", "float", r"-?[1-9]\.[0-9]{1,9}e-?[0-2]?[0-9]|0|-?3\.4028235e38", ODD_FLOAT),
    risky("float8", "double", r"-?[1-9]\.[0-9]{1,17}e-?[0-2]?[0-9]{2}|0|1\.7976931348623157e308", "NaN|-0|5e-324"),
    risky("numeric(12,3)", "decimal(12,3)", r"-?[0-9]{1,9}\.[0-9]{0,3}", "NaN"),
    fits("numeric(3,-2)", "decimal(5,0)", "-?[0-9]{1,4}"),
    fits("numeric(2,4)", "decimal(4,4)", r"-?0\.00[0-9]{2}"),
    risky("numeric", "decimal(65,30)", r"-?[0-9]{1,35}\.[0-9]{0,30}", r"[0-9]{30,40}\.[0-9]{25,35}|-?Infinity"),
    risky("numeric(80,40)", "decimal(65,30)", r"-?[0-9]{1,35}\.[0-9]{0,30}", r"0\.[0-9]{31,40}"),
    fits("money", "decimal(19,2)", r"-?[0-9]{1,16}\.[0-9]{2}|-92233720368547758\.08"),
    fits("varchar(8)", "varchar(8)", SHORT_TEXT),
    fits("char(8)", "varchar(8)", SHORT_TEXT),
    fits("bytea", "longblob", r"\\x([0-9a-f]{2}|00|5c|27|0a|09|1a){0,12}"),
    fits("uuid", "char(36)", "[0-9a-fA-F]{32}"),
    risky("date", "date", "[0-9]{3}[1-9]-(0[1-9]|1[0-2])-[0-2][1-8]|1582-10-10|2000-02-29", ODD_DATE),
    fits("time", "time(6)", r"[01][0-9](:[0-5][0-9]){2}(\.[0-9]{1,6})?|24:00:00"),
    risky("timestamp", "datetime(6)", MOMENT, ODD_DATE),
    risky("timestamp(0)", "datetime(6)", MOMENT, ODD_DATE),
    risky("timestamptz", "datetime(6)", MOMENT, r"-?infinity|0001-01-01 00:00\+01|9999-12-31 23:00-0[0-3]"),
    risky("json", "json", JSON, ODD_JSON),
    risky("jsonb", "json", JSON, ODD_JSON),
    printed("text", TEXT),
    printed("varchar", TEXT),
    printed("bpchar", TEXT),
    printed("name", TEXT),
    printed("refcursor", TEXT),
    printed("\"char\"", "[ -~é]?"),
    printed("timetz", r"[01][0-9]:[0-5][0-9]:00\.[0-9]{1,6}[+-]0[0-9]:30"),
    printed("interval", r"-?[0-9]{1,3} mons -?[0-9]{1,3} days -?[0-9]{1,7}\.[0-9]{1,6} secs"),
    printed("bit(5)", "[01]{5}"),
    printed("varbit", "[01]{0,70}"),
    printed("inet", r"10(\.1?[1-9]){3}(/[12][0-9])?|2001:db8::[0-9a-f]{1,4}"),
    printed("cidr", r"10\.1?[1-9]\.0\.0/(16|24)"),
    printed("macaddr", "[0-9a-f]{12}"),
    printed("macaddr8", "[0-9a-f]{16}"),
    printed("point", r"\(-?[0-9]\.[0-9]{1,17},NaN\)"),
    printed("line", POINTS),
    printed("lseg", POINTS),
    printed("box", POINTS),
    printed("path", POINTS),
    printed("polygon", POINTS),
    printed("circle", r"<\([0-9],-[0-9]\),0\.[0-9]{1,17}>"),
    printed("int4range", r"[\[(]-?[0-9]?[0-9],[1-9][0-9]{2}[\])]|empty"),
    printed("int8range", r"\(,[0-9]{1,18}\]"),
    printed("numrange", r"\[0\.[0-9]{1,40},\)"),
    printed("daterange", r"\[20[0-9]{2}-01-01,infinity\)"),
    printed("tsrange", r"\[20[0-9]{2}-01-01 10:00,\)"),
    printed("tstzrange", r"\[20[0-9]{2}-01-01 10:00\+02,\)"),
    printed("int4multirange", r"\{(\[[0-9],10\),\[2[0-9],30\])?\}"),
    printed("int8multirange", r"\{\[[0-9]{1,18},\)\}"),
    printed("nummultirange", r"\{\[0\.[0-9]{1,9},1\]\}"),
    printed("datemultirange", r"\{\[20[0-9]{2}-01-01,\)\}"),
    printed("tsmultirange", r"\{\[20[0-9]{2}-01-01,\)\}"),
    printed("tstzmultirange", r"\{\[20[0-9]{2}-01-01,\)\}"),
    printed("tsvector", "([a-zé]{1,5}:[1-9][A-D] ){0,4}"),
    printed("tsquery", "[a-z]{1,5}( [&|] !?[a-z]{1,5}){0,3}"),
    printed("xml", "<a b='[a-z]{0,3}'>([a-zé\n]|&amp;){0,9}</a>"),
    printed("jsonpath", r"\$(\.[a-c]|\[\*\]){0,4}"),
    printed("oid", "[1-9][0-9]{0,8}|4294967295"),
    printed("xid", "[1-9][0-9]{0,8}"),
    printed("xid8", "[1-9][0-9]{0,18}"),
    printed("cid", "[1-9][0-9]{0,8}"),
    printed("tid", r"\([0-9]{1,5},[0-9]{1,3}\)"),
    printed("pg_lsn", "[0-9A-F]{1,8}/[0-9A-F]{1,8}"),
    printed("pg_snapshot", "1[0-9]:3[0-9]:(2[0-9])?"),
    printed("txid_snapshot", "1[0-9]:3[0-9]:(2[0-9])?"),
    printed("int2vector", "([0-9]{1,3} ){0,3}"),
    printed("oidvector", "([1-9]{1,3} ){0,3}"),
    printed("aclitem", r"postgres=(r|w\*|arwd)/postgres"),
    printed("regclass", "pg_class|pg_type"),
    printed("regcollation", "\"C\"|\"POSIX\""),
    printed("regconfig", "english|simple"),
    printed("regdictionary", "english_stem|simple"),
    printed("regnamespace", "public|pg_catalog"),
    printed("regoper", r"\|/"),
    printed("regoperator", r"[+-]\(integer,integer\)"),
    printed("regproc", "now|pi"),
    printed("regprocedure", r"abs\((integer|real)\)"),
    printed("regrole", "postgres|pg_monitor"),
    printed("regtype", r"integer|text\[\]"),
    printed("mood", "(sad|Sad|it's ok )?"),
    printed("pair", r#"\([0-9]{0,3},("([a-z,() ]|""){0,5}")?\)"#),
    printed("span", r"\[0\.[0-9]{1,17},1\]"),
    printed("citext", TEXT),
    printed("hstore", r#"("[a-cé]{1,2}"=>(NULL|"([a-z,]|\\"){0,4}"),){0,3}"#),
    printed("ltree", r"[a-z]{1,4}(\.[A-Z]{1,4}){0,3}"),
    printed("cube", POINTS),
    risky("net_price", "decimal(8,2)", r"-?[0-9]{1,6}\.[0-9]{2}", "NaN"),
    fits("flag", "tinyint(1)", "t|f"),
    risky("tags", "json", r#"\{(NULL|"NULL"|"[a-z, ]{0,3}")(,x)?\}|\{\}|\{\{a\},\{b\}\}"#, r"\[0:0\]=\{a\}"),
];
