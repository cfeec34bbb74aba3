//! Columns and their counters. A column is changed only by defining it anew.

use rowtide_schemas::Kind;

use crate::cutover::{
    ColumnChange, ColumnDefinition, Copied, Counter, CounterUser, NO_COUNTERPART, Numbered, Numbering, Plan, Sequence,
    Stage, Step, Way,
};
use crate::mysql::types::Type;
use crate::mysql::{MARIADB, MYSQL};
use crate::sink::Maker;
use crate::sql::{list, words};

pub(super) fn change(plan: &mut Plan<'_>, table: &Copied, change: &ColumnChange<'_>) {
    let (column, now) = (&change.column.column, change.now);
    let name = &column.name;
    let precision = if let Kind::Timestamp { precision, .. } = column.kind { precision } else { 0 };
    let without_expressions = ColumnDefinition {
        is_required: now.is_required || change.required.is_some(),
        on_update: now.on_update.clone().or(change.on_update.then(|| format!("CURRENT_TIMESTAMP({precision})"))),
        numbering: now.numbering.clone().or(change.is_numbered.then_some(Numbering::Counter(None))),
        comment: now.comment.clone().or(change.comment.map(str::to_owned)),
        attributes: change.attributes.map_or_else(|| now.attributes.clone(), <[_]>::to_vec),
        ..now.clone()
    };
    let whole = ColumnDefinition {
        default: change.default.as_ref().map(|(_, value)| value.clone()).or_else(|| now.default.clone()),
        generated: change.generated.as_ref().map(|(generated, _)| generated.clone()).or_else(|| now.generated.clone()),
        numbering: without_expressions.numbering.clone().filter(|_| change.default.is_none()),
        ..without_expressions.clone()
    };
    let expression = change.default.as_ref().map(|(what, _)| what.clone());
    let expression = expression
        .or(change.generated.as_ref().map(|(own, _)| format!("{name} GENERATED ALWAYS AS ({})", own.expression)));
    let others = [
        (change.is_numbered, "AUTO_INCREMENT"),
        (change.required.is_some(), "NOT NULL"),
        (change.on_update, "ON UPDATE CURRENT_TIMESTAMP"),
        (change.comment.is_some(), "COMMENT"),
        (change.attributes.is_some(), "with its options"),
        (change.new_type.is_some(), "in its parent's type"),
    ];
    let others: Vec<_> =
        others.iter().filter(|(is_due, _)| *is_due).map(|(_, what)| format!("{name} {what}")).collect();
    if expression.is_none() && others.is_empty() {
        return;
    }
    let declared = change.new_type.unwrap_or(&column.declared);
    let mut ways = vec![match &change.generated {
        Some((generated, _)) if !generated.is_stored => add_again(table, declared, &whole),
        _ => Way::clause(format!("MODIFY {}", spell(declared, &whole))),
    }];
    if let Some(expression) = expression.as_ref().filter(|_| !others.is_empty()) {
        ways.push(
            Way::clause(format!("MODIFY {}", spell(declared, &without_expressions)))
                .but(format!("the target refuses {expression}")),
        );
    }
    if let Some(new_type) = change.new_type {
        plan.leave(
            table,
            format!("the type of {name:?}"),
            format!("a foreign key needs its parent's, which is {new_type}"),
        );
    }
    let takes_from_sequence = whole.default.as_ref().is_some_and(|default| default.contains("nextval("));
    let rule = change.generated.as_ref().and_then(|(_, rule)| rule.clone()).or_else(|| change.required.clone());
    let reads_rows =
        change.is_numbered || change.required.is_some() || change.generated.is_some() || change.new_type.is_some();
    let step = Step::new(Stage::Tables, list(expression.into_iter().chain(others)), ways).under(rule);
    plan.add(table, Step { reads_rows, ..step.early(change.generated.is_none() && !takes_from_sequence) });
}

/// An ordinary column cannot become a virtual one.
fn add_again(table: &Copied, declared: &str, column: &ColumnDefinition) -> Way {
    let earlier = table.target.columns.iter().take_while(|other| other.name != column.name).last();
    let place = earlier.map_or_else(|| "FIRST".into(), |earlier| format!("AFTER {}", MYSQL.name(&earlier.name)));
    Way::clause(format!("DROP COLUMN {}, ADD COLUMN {} {place}", MYSQL.name(&column.name), spell(declared, column)))
}

fn spell(declared: &str, column: &ColumnDefinition) -> String {
    let mut parts = vec![MYSQL.name(&column.name).to_string(), declared.to_owned()];
    match &column.generated {
        Some(generated) => {
            let storage = if generated.is_stored { "STORED" } else { "VIRTUAL" };
            parts.push(format!("GENERATED ALWAYS AS ({}) {storage}", generated.expression));
            // MariaDB's generated columns cannot say that.
            parts.extend(column.is_required.then(|| "/*!50706 NOT NULL */".into()));
        }
        None => parts.push(if column.is_required { "NOT NULL" } else { "NULL" }.into()),
    }
    parts.extend(column.default.as_ref().map(|default| format!("DEFAULT {}", as_default(declared, default))));
    parts.extend(column.on_update.as_ref().map(|now| format!("ON UPDATE {now}")));
    parts.extend(matches!(column.numbering, Some(Numbering::Counter(_))).then(|| "AUTO_INCREMENT".into()));
    parts.extend(column.attributes.iter().cloned());
    parts.extend(column.comment.as_ref().map(|comment| format!("COMMENT {}", MYSQL.text(comment))));
    parts.join(" ")
}

/// MySQL takes an expression, and any default of a long type, only in brackets.
fn as_default(declared: &str, value: &str) -> String {
    let declared = Type::parse(declared);
    let is_long = declared.long_bytes().is_some() || declared.name == "json" || declared.is_spatial();
    let is_literal = value.ends_with('\'') || !value.contains(['(', '`']);
    let is_bare =
        value.starts_with('(') || value.to_uppercase().starts_with("CURRENT_TIMESTAMP") || is_literal && !is_long;
    if is_bare && words(value).len() == 1 { value.to_owned() } else { format!("({value})") }
}

pub(super) fn counter(plan: &mut Plan<'_>, counter: &Counter<'_>) -> Numbered {
    let counts_by_one = counter.sequence.is_none_or(|sequence| sequence.increment == 1 && !sequence.cycles);
    // AUTO_INCREMENT would number the rows that are NULL.
    let can_number_itself = |user: &CounterUser<'_>| {
        let column = &user.column.column;
        let leads = |columns: &[String]| columns.first() == Some(&column.name);
        let is_indexed = user.table.existing.indexes.iter().any(|index| leads(&index.columns));
        counts_by_one && matches!(column.kind, Kind::Int { .. }) && !column.nullable && is_indexed
    };
    let numbers_itself = |user: &CounterUser<'_>| matches!(user.now.numbering, Some(Numbering::Counter(_)));
    let is_table_s = match &counter.users[..] {
        [only] => can_number_itself(only) && (counter.sequence.is_none() || !plan.is_between_kin()),
        users => {
            !users.is_empty() && users.iter().all(|user| user.table.maker != Maker::Rowtide && numbers_itself(user))
        }
    };
    if let Some(sequence) = counter.sequence.filter(|_| plan.target.dialect == MARIADB && !is_table_s) {
        return carry_sequence(plan, counter, sequence);
    }
    let what = format!("the sequence {:?}", counter.name);
    let can_all = counter.users.iter().all(|user| can_number_itself(user) || numbers_itself(user));
    if counter.users.is_empty() || !can_all {
        let users: Vec<_> = counter
            .users
            .iter()
            .map(|user| format!("{}.{}", user.table.names.table, user.column.column.name))
            .collect();
        let users = if users.is_empty() { String::new() } else { format!(", and so the default of {}", list(users)) };
        plan.leftovers.push(format!("{what}{users}: {NO_COUNTERPART}"));
    } else if counter.users.len() > 1 {
        plan.leftovers
            .push(format!("that {} tables share {what}: each has a counter of its own here", counter.users.len()));
    }
    for user in counter.users.iter().filter(|user| can_all || numbers_itself(user)) {
        if counter.sequence.is_some_and(|sequence| sequence.identity.as_deref() == Some("ALWAYS")) {
            plan.leave(
                user.table,
                format!("{} GENERATED ALWAYS", user.column.column.name),
                "an insert may give a number here",
            );
        }
        let now = if let Some(Numbering::Counter(Some(now))) = user.now.numbering { now } else { 1 };
        if let Some(next) = counter.next.filter(|next| *next > now) {
            let step = Step::new(Stage::Tables, "its counter", [Way::clause(format!("AUTO_INCREMENT = {next}"))]);
            plan.add(user.table, Step { sets_counter: true, ..step });
        }
    }
    if can_all { Numbered::ByTable } else { Numbered::Already }
}

fn carry_sequence(plan: &mut Plan<'_>, counter: &Counter<'_>, sequence: &Sequence) -> Numbered {
    let (name, what) = (MYSQL.name(&counter.name), format!("the sequence {:?}", counter.name));
    let Sequence { start, increment, cache, cycles, .. } = sequence;
    // MariaDB keeps the last number at each end for itself.
    let (least, greatest) =
        (sequence.least.max(i128::from(i64::MIN) + 1), sequence.greatest.min(i128::from(i64::MAX) - 1));
    if counter.found.is_none() {
        let cycle = if *cycles { "CYCLE" } else { "NOCYCLE" };
        let create = format!(
            "CREATE SEQUENCE {name} START WITH {start} INCREMENT BY {increment} MINVALUE {least} MAXVALUE {greatest} CACHE {cache} {cycle};"
        );
        let way = Way { undo: Some(format!("DROP SEQUENCE {name}")), ..Way::run(create) };
        plan.steps.push(Step { sets_counter: true, ..Step::new(Stage::Groundwork, &what, [way]) });
    }
    // SETVAL never goes back, and takes only a literal.
    let of_source = counter.next.map(|next| next - increment).filter(|last| (least..=greatest).contains(last));
    let mut statements = Vec::from_iter(of_source.map(|last| format!("DO SETVAL({name}, {last});")));
    for user in counter.users.iter().filter(|user| !cycles && matches!(user.column.column.kind, Kind::Int { .. })) {
        let furthest =
            format!("{}({})", if *increment > 0 { "MAX" } else { "MIN" }, MYSQL.name(&user.column.column.name));
        let call = format!("CONCAT({}, {furthest}, ')')", MYSQL.text(&format!("DO SETVAL({name}, ")));
        statements.push(format!(
            "SET @rowtide = (SELECT COALESCE({call}, 'DO 0') FROM {}); EXECUTE IMMEDIATE @rowtide;",
            user.table.names.quoted
        ));
    }
    let ways = (!statements.is_empty()).then(|| Way::run(statements.join(" ")));
    plan.steps.extend(ways.map(|way| Step {
        sets_counter: true,
        ..Step::new(Stage::Counters, format!("the position of {what}"), [way])
    }));
    Numbered::BySequence(counter.name.clone())
}
