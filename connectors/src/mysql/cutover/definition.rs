//! A table's definition, from what `SHOW CREATE TABLE` prints. `information_schema` garbles the text in expressions.

use rowtide_schemas::TableName;

use crate::cutover::{
    CheckDefinition, ColumnDefinition, ForeignKeyDefinition, Generated, IndexDefinition, IndexPart, IndexRole,
    Numbering, Object, TableDefinition, Validation,
};
use crate::mysql::MYSQL;
use crate::sql::{dotted_names, items, quoted_list, unquoted, words};

const ORDINARY_TABLE: &str = "rowtide makes an ordinary InnoDB table";

pub(super) fn parse(table: &TableName, create: &str) -> TableDefinition {
    let all = words(create);
    let Some(body) = all.iter().position(|word| word.starts_with('(')) else { return TableDefinition::default() };
    let mut definition = TableDefinition::default();
    let next_number = read_options(&mut definition, &all[body + 1..]);
    for line in items(all[body]) {
        match words(line)[..] {
            ["CONSTRAINT", name, "FOREIGN", "KEY", columns, "REFERENCES", parent, parent_columns, ref actions @ ..] => {
                definition.foreign_keys.push(foreign_key(table, name, [columns, parent, parent_columns], actions));
            }
            ["CONSTRAINT", name, "CHECK", condition, ref rest @ ..] => {
                add_check(&mut definition, unquoted(name), condition, rest)
            }
            ["PRIMARY", "KEY", ref rest @ ..] => add_index(&mut definition, "PRIMARY", "PRIMARY", rest),
            [kind @ ("UNIQUE" | "FULLTEXT" | "SPATIAL" | "VECTOR"), "KEY", name, ref rest @ ..] => {
                add_index(&mut definition, kind, name, rest)
            }
            ["KEY", name, ref rest @ ..] => add_index(&mut definition, "", name, rest),
            [name, data_type, ref rest @ ..] if name.starts_with('`') => {
                add_column(&mut definition, unquoted(name), data_type, rest, next_number)
            }
            _ => definition.objects.push(Object::left(line.to_owned(), ORDINARY_TABLE)),
        }
    }
    let names: Vec<_> = definition.columns.iter().map(|column| column.name.clone()).collect();
    let named_in =
        |sql: &str| names.iter().filter(|name| sql.contains(&MYSQL.name(name).to_string())).cloned().collect();
    definition.checks.iter_mut().for_each(|check| check.columns = named_in(&check.expression));
    definition.indexes.iter_mut().for_each(|index| index.columns = named_in(&index.native));
    definition
}

/// Gives the table's next automatic number.
fn read_options(definition: &mut TableDefinition, options: &[&str]) -> i128 {
    let mut next_number = 1;
    for (position, option) in options.iter().enumerate() {
        match option.split_once('=').filter(|_| !option.starts_with("/*")) {
            Some(("AUTO_INCREMENT", number)) => next_number = number.parse().unwrap_or(1),
            Some(("CHARSET", set)) => definition.collation = Some(format!("CHARACTER SET {set}")),
            Some(("COLLATE", name)) => {
                definition.collation.iter_mut().for_each(|set| *set += &format!(" COLLATE {name}"))
            }
            Some(("COMMENT", text)) => definition.comment = Some(unquoted(text)),
            Some(("ENGINE", "InnoDB")) => {}
            Some(("ENGINE" | "DIRECTORY" | "CONNECTION", _)) => {
                definition.objects.push(Object::left((*option).into(), ORDINARY_TABLE))
            }
            Some(_) => definition.objects.push(Object {
                label: (*option).into(),
                clause: Some((*option).into()),
                ..Object::default()
            }),
            None if matches!(*option, "DEFAULT" | "DATA" | "INDEX") => {}
            // Partitions, system versioning or a tablespace.
            None => {
                let rest = options[position..].join(" ").split_whitespace().collect::<Vec<_>>().join(" ");
                definition.objects.push(Object::left(format!("{rest:.200}"), ORDINARY_TABLE));
                break;
            }
        }
    }
    next_number
}

fn add_column(definition: &mut TableDefinition, name: String, data_type: &str, mut rest: &[&str], next_number: i128) {
    let mut column = ColumnDefinition { name, ..ColumnDefinition::default() };
    let mut collation = definition.collation.clone().unwrap_or_default();
    while let [first, after_first @ ..] = rest {
        rest = match rest {
            ["CHARACTER", "SET", set, more @ ..] | ["COLLATE", set, more @ ..] => {
                (*set).clone_into(&mut collation);
                more
            }
            ["NOT", "NULL", more @ ..] => {
                column.is_required = true;
                more
            }
            ["DEFAULT", value, more @ ..] => {
                column.default = Some((*value).to_owned()).filter(|value| value != "NULL");
                more
            }
            ["ON", "UPDATE", value, more @ ..] => {
                column.on_update = Some((*value).to_owned());
                more
            }
            ["GENERATED", "ALWAYS", "AS", expression, storage @ ("VIRTUAL" | "STORED"), more @ ..] => {
                column.generated =
                    Some(Generated { expression: unbracketed(expression).into(), is_stored: *storage == "STORED" });
                more
            }
            ["COMMENT", text, more @ ..] => {
                column.comment = Some(unquoted(text));
                more
            }
            ["CHECK", condition, more @ ..] => {
                // That is how MariaDB spells the type JSON.
                if *condition != format!("(json_valid({}))", MYSQL.name(&column.name)) {
                    add_check(definition, column.name.clone(), condition, &[]);
                }
                more
            }
            _ => {
                match *first {
                    "AUTO_INCREMENT" => column.numbering = Some(Numbering::Counter(Some(next_number))),
                    "NULL" | "unsigned" | "zerofill" => {}
                    _ => column.attributes.push((*first).into()),
                }
                after_first
            }
        };
    }
    let sequence = column.default.as_ref().and_then(|default| default.strip_prefix("nextval")).map(unbracketed);
    if let Some([schema, name]) = sequence.and_then(|names| <[String; 2]>::try_from(dotted_names(names)).ok()) {
        let id = TableName { schema, name }.to_string();
        definition.sequences.push(id.clone());
        column.numbering = Some(Numbering::Sequence(id));
    }
    let is_text = data_type.ends_with("text") || data_type.starts_with("char(") || data_type.starts_with("varchar(");
    // Without a collation a character set has its default one, which ignores case.
    column.ignores_case = is_text && !["_bin", "_cs", "_ks"].iter().any(|end| collation.ends_with(end));
    definition.columns.push(column);
}

fn unbracketed(text: &str) -> &str {
    text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).unwrap_or(text)
}

fn add_check(definition: &mut TableDefinition, name: String, condition: &str, rest: &[&str]) {
    let is_off = rest.iter().any(|word| word.contains("NOT ENFORCED"));
    definition.checks.push(CheckDefinition {
        name,
        expression: unbracketed(condition).into(),
        columns: Vec::new(),
        native: format!("CHECK {condition}{}", if is_off { " NOT ENFORCED" } else { "" }),
        // MariaDB lets a session switch its checks off, so the rows are tested all the same.
        is_validated: false,
        is_off,
    });
}

fn add_index(definition: &mut TableDefinition, kind: &str, name: &str, rest: &[&str]) {
    let part = |text: &str| {
        let is_descending = words(text).last() == Some(&"DESC");
        let value = words(text).first().copied().unwrap_or_default();
        match value.rsplit_once('`').filter(|_| value.starts_with('`')) {
            Some((name, length)) => {
                let (column, prefix) = (Some(unquoted(&format!("{name}`"))), unbracketed(length).parse().ok());
                IndexPart { column, prefix, is_descending, expression: None }
            }
            None => IndexPart { expression: Some(value.into()), is_descending, ..IndexPart::default() },
        }
    };
    let options = rest.get(1..).unwrap_or_default().iter().filter(|word| !matches!(**word, "USING" | "BTREE" | "HASH"));
    let options = options.copied().collect::<Vec<_>>().join(" ");
    definition.indexes.push(IndexDefinition {
        name: unquoted(name),
        role: match kind {
            "PRIMARY" => IndexRole::Primary,
            "UNIQUE" => IndexRole::Unique,
            _ => IndexRole::Plain,
        },
        parts: rest.first().map(|parts| items(parts).into_iter().map(part).collect()).unwrap_or_default(),
        method: (!matches!(kind, "PRIMARY" | "UNIQUE" | "")).then(|| kind.into()),
        options: Vec::from_iter((!options.is_empty()).then_some(options)),
        // The index's name goes at the first space.
        native: format!("{kind} {}", rest.join(" ")),
        ..IndexDefinition::default()
    });
}

fn foreign_key(
    table: &TableName,
    name: &str,
    [columns, parent, parent_columns]: [&str; 3],
    actions: &[&str],
) -> ForeignKeyDefinition {
    let actions = actions.join(" ");
    let action = |event: &str| {
        let is_stated = |action: &&str| actions.contains(&format!("ON {event} {action}"));
        ["CASCADE", "SET NULL", "SET DEFAULT", "RESTRICT"].into_iter().find(is_stated).unwrap_or("NO ACTION").to_owned()
    };
    let mut names = dotted_names(parent);
    let parent = TableName {
        name: names.pop().unwrap_or_default(),
        schema: names.pop().unwrap_or_else(|| table.schema.clone()),
    };
    ForeignKeyDefinition {
        name: unquoted(name),
        columns: quoted_list(columns),
        parent,
        parent_columns: quoted_list(parent_columns),
        on_delete: action("DELETE"),
        on_update: action("UPDATE"),
        set_columns: Vec::new(),
        matches_fully: false,
        deferral: None,
        validation: Validation::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_texts_are_not_taken_for_the_definition_s_own_words() {
        let create = "CREATE TABLE `a (b` (\n  `x, KEY` varchar(9) COLLATE utf8mb4_bin NOT NULL DEFAULT 'NOT NULL, (' COMMENT 'it''s DEFAULT 1',\n  \
            UNIQUE KEY `k)` (`x, KEY`(3) DESC)\n) ENGINE=InnoDB DEFAULT CHARSET=latin1 COMMENT='AUTO_INCREMENT=7 a'";
        let definition = parse(&TableName { schema: "s".into(), name: "a (b".into() }, create);
        let [column] = &definition.columns[..] else { panic!("{definition:?}") };
        assert_eq!(
            (column.default.as_deref(), column.comment.as_deref()),
            (Some("'NOT NULL, ('"), Some("it's DEFAULT 1"))
        );
        assert!(column.is_required && !column.ignores_case && column.attributes.is_empty());
        let part = IndexPart { column: Some("x, KEY".into()), expression: None, prefix: Some(3), is_descending: true };
        assert_eq!((definition.indexes[0].name.as_str(), &definition.indexes[0].parts[..]), ("k)", &[part][..]));
        assert_eq!((definition.comment.as_deref(), definition.objects.len()), (Some("AUTO_INCREMENT=7 a"), 0));
    }
}
