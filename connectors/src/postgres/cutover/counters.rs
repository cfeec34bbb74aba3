//! Sequences and identity columns.

use rowtide_schemas::Kind;

use crate::cutover::{Counter, CounterUser, Numbered, Numbering, Plan, Sequence, Stage, Step, Way};
use crate::postgres::POSTGRES;
use crate::sink::Maker;
use crate::sql::list;

pub(super) fn carry(plan: &mut Plan<'_>, counter: &Counter<'_>) -> Numbered {
    let sequences = &plan.target.schema.sequences;
    let own_of = |user: &CounterUser<'_>| match &user.now.numbering {
        Some(Numbering::Sequence(id)) => sequences.iter().find(|found| found.id == *id),
        _ => None,
    };
    let (numbered, unnumbered): (Vec<_>, Vec<_>) = counter.users.iter().partition(|user| own_of(user).is_some());
    for found in numbered.iter().filter_map(|user| own_of(user)) {
        move_on(plan, counter, &POSTGRES.table(&found.name).to_string(), Some(found));
    }
    let name = POSTGRES.name(&counter.name).to_string();
    let is_application_s = plan.tables.iter().all(|table| table.maker == Maker::Application);
    let is_identity = counter.sequence.is_none_or(|sequence| sequence.identity.is_some());
    match (&unnumbered[..], counter.found) {
        ([], _) if !numbered.is_empty() => {
            let is_it = |user: &&CounterUser<'_>| {
                own_of(user).zip(counter.found).is_some_and(|(own, found)| own.id == found.id)
            };
            if !numbered.iter().any(is_it) {
                return Numbered::Already;
            }
        }
        ([user], _)
            if is_identity && matches!(user.column.column.kind, Kind::Int { .. }) && !user.column.column.nullable =>
        {
            add_identity(plan, counter, user, &name);
            return Numbered::Already;
        }
        (_, Some(found)) => move_on(plan, counter, &name, Some(found)),
        (_, None) if is_application_s => {
            plan.leftovers.push(format!("the sequence {name}: the application made the target's schema without it"));
            return Numbered::Already;
        }
        (_, None) => {
            let options =
                counter.sequence.map(|sequence| format!(" AS {} {}", sequence.data_type, options(plan, sequence)));
            let mut create = format!("CREATE SEQUENCE {name}{};", options.unwrap_or_default());
            // An administrator may run this, and whoever has the table must be able to use it.
            let table = counter.owner.map(|(table, _)| table).or(plan.tables.first());
            create.extend(
                table
                    .and_then(|table| table.target.owner.as_ref())
                    .map(|owner| format!(" ALTER SEQUENCE {name} OWNER TO {owner};")),
            );
            plan.steps.push(Step {
                sets_counter: true,
                ..Step::new(Stage::Groundwork, format!("the sequence {name}"), [Way::run(create)])
            });
            if let Some((table, column)) = counter.owner {
                let own = format!(
                    "ALTER SEQUENCE {name} OWNED BY {}.{};",
                    table.names.quoted,
                    POSTGRES.name(&column.column.name)
                );
                plan.add(
                    table,
                    Step::new(Stage::Counters, format!("its ownership of the sequence {name}"), [Way::run(own)]),
                );
            }
            move_on(plan, counter, &name, None);
        }
    }
    Numbered::BySequence(counter.name.clone())
}

fn options(plan: &Plan<'_>, sequence: &Sequence) -> String {
    let Sequence { start, increment, least, greatest, cache, cycles, .. } = sequence;
    // MariaDB's sessions share one cache. Here each would use up a cache of its own.
    let cache = if plan.is_between_kin() { *cache } else { 1 };
    let cycle = if *cycles { "CYCLE" } else { "NO CYCLE" };
    format!("START WITH {start} INCREMENT BY {increment} MINVALUE {least} MAXVALUE {greatest} CACHE {cache} {cycle}")
}

fn add_identity(plan: &mut Plan<'_>, counter: &Counter<'_>, user: &CounterUser<'_>, name: &str) {
    let (table, column) = (user.table, &user.column.column.name);
    let when = counter.sequence.and_then(|sequence| sequence.identity.as_deref()).unwrap_or("BY DEFAULT");
    let options = counter.sequence.map(|sequence| format!(" {}", options(plan, sequence))).unwrap_or_default();
    let add = table.alter(&format!(
        "ALTER COLUMN {} ADD GENERATED {when} AS IDENTITY (SEQUENCE NAME {name}{options})",
        POSTGRES.name(column)
    ));
    let is_due = table.maker != Maker::Application;
    plan.add(
        table,
        Step { sets_counter: is_due, ..Step::new(Stage::Tables, format!("the numbering of {column:?}"), [add]) },
    );
    if is_due {
        move_on(plan, counter, name, None);
    }
}

/// Past all that the source has handed out and that the columns hold. It never goes back.
fn move_on(plan: &mut Plan<'_>, counter: &Counter<'_>, name: &str, found: Option<&Sequence>) {
    let in_target = found.or(counter.sequence);
    let (increment, least, greatest) =
        in_target.map_or((1, 1, i64::MAX.into()), |own| (own.increment, own.least, own.greatest));
    let step_of_source = counter.sequence.map_or(1, |sequence| sequence.increment);
    let handed_out = [
        counter.next.map(|next| next - step_of_source),
        found.and_then(|found| found.next).map(|next| next - increment),
    ];
    let (furthest, last, is_begun) = if increment > 0 {
        ("GREATEST", "max", format!(">= {least}"))
    } else {
        ("LEAST", "min", format!("<= {greatest}"))
    };
    let is_number = |user: &&CounterUser<'_>| matches!(user.column.column.kind, Kind::Int { .. } | Kind::Decimal(_));
    let held = counter.users.iter().filter(is_number).map(|user| {
        format!("(SELECT {last}({}) FROM {})", POSTGRES.name(&user.column.column.name), user.table.names.quoted)
    });
    let sequence = POSTGRES.text(name);
    let mut values: Vec<_> = handed_out.into_iter().flatten().map(|number| number.to_string()).collect();
    // One that cycles has no furthest number.
    match counter.next.filter(|_| in_target.is_some_and(|own| own.cycles)) {
        Some(_) => values.truncate(1),
        None => values.extend(held.chain([format!("pg_sequence_last_value({sequence})")])),
    }
    let statement = format!(
        "SELECT setval({sequence}, n::bigint) FROM (SELECT {furthest}({}) AS n) handed_out WHERE n {is_begun};",
        list(values)
    );
    let step = Step::new(Stage::Counters, format!("the position of the sequence {name}"), [Way::run(statement)]);
    plan.steps.push(Step { sets_counter: true, ..step });
}
