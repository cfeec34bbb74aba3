// What is wrong, why, and what to do. The limits are those of the alert rules.

import { counted, moment, size, span } from "./format.js";

export const LAGGING_SECONDS = 300;
const LONG_TRANSACTION_SECONDS = 3600;
const ASK_STATUS = "`rowtide status` gives the reason, and the next step.";

/**
 * The gravest first.
 * @type {(overview: Overview) => Problem[]}
 */
export function problemsIn(overview) {
  const isAlone = overview.pipelines.length === 1;
  const problems = overview.pipelines.flatMap((pipeline) =>
    ofPipeline(pipeline).map((found) => (isAlone ? found : { ...found, what: `${pipeline.name}: ${found.what}` })),
  );
  if (overview.refused_reload !== null) {
    const fix = "The old settings are in force. Correct the file, and send SIGHUP again.";
    problems.push({ tone: "warn", what: "The last reload was refused", why: overview.refused_reload, fix });
  }
  return ["bad", "warn"].flatMap((tone) => problems.filter((found) => found.tone === tone));
}

/** @type {(pipeline: Pipeline) => Problem[]} */
function ofPipeline(pipeline) {
  const waits = "rowtide keeps trying, and loses nothing meanwhile.";
  if (pipeline.failure !== null) {
    return [{ tone: "bad", what: "The pipeline has ended", why: pipeline.failure, fix: "See the log, mend that, and send SIGHUP." }];
  }
  if (pipeline.source === null) {
    return [{ tone: "bad", what: "The source has not answered yet", fix: `The log says why. ${waits}` }];
  }
  /** @type {Problem[]} */
  const problems = [];
  // A lock holds up single tables, and an outage all that need the server.
  const isDown = !pipeline.state_answers;
  if (isDown && pipeline.outage === null) {
    const fix = "None of rowtide's work has failed so far. The figures below are the last known.";
    problems.push({ tone: "warn", what: "The target is slow to answer", fix });
  } else if (isDown) {
    const fix = `Check the target, or the state's database if that is apart. ${waits} The figures below are the last known.`;
    problems.push({ tone: "bad", what: "The target is down, or does not answer", why: pipeline.outage ?? "", fix });
  } else if (pipeline.outage !== null && !pipeline.sees_lock) {
    problems.push({ tone: "bad", what: "Waiting for a server", why: pipeline.outage, fix: `Check that server. ${waits}` });
  }
  if (pipeline.paused) problems.push({ tone: "warn", what: "The pipeline is paused", fix: "`rowtide resume` ends the pause." });
  const retained = pipeline.retained_wal_bytes ?? 0;
  if (retained > pipeline.max_retained_wal_bytes / 2) {
    const fix = `Check the source's disk. At ${size(pipeline.max_retained_wal_bytes)} the slot is given up.`;
    problems.push({ tone: "warn", what: `The replication slot retains ${size(retained)}`, fix });
  }
  const oldest = Math.max(0, ...pipeline.tables.map((table) => table.open_transaction_seconds ?? 0));
  if (oldest > LONG_TRANSACTION_SECONDS && !isDown) {
    const fix = "End it if it is forgotten. That stretch is read again when it ends.";
    problems.push({ tone: "warn", what: `A source transaction has been open for ${span(oldest)}`, fix });
  }
  const isStill = isDown || pipeline.paused;
  return problems.concat(pipeline.tables.flatMap((table) => ofTable(table, isStill)));
}

/**
 * While the whole pipeline `isStill`, it goes without saying that each table waits and lags.
 * @type {(table: Table, isStill: boolean) => Problem[]}
 */
function ofTable(table, isStill) {
  const name = table.table;
  /** @type {Problem[]} */
  const problems = [];
  if (table.phase === "stopped") {
    const since = table.last_error_at ? `Since ${moment(table.last_error_at)}. ` : "";
    const fix = `${since}${table.last_error ? "Once that is mended, the table goes on by itself." : ASK_STATUS}`;
    problems.push({ tone: "bad", what: `${name} is stopped`, why: table.last_error ?? "", fix });
  } else if (table.waiting_for !== null && !isStill) {
    const fix = `Since ${moment(table.waiting_since)}. ${table.waiting_for ? "It goes on by itself once that has passed." : ASK_STATUS}`;
    problems.push({ tone: "warn", what: `${name} is held up`, why: table.waiting_for, fix });
  } else if (table.phase === "following" && (table.lag_seconds ?? 0) > LAGGING_SECONDS && !isStill) {
    const fix = "Check the throttle and the servers' load. A table with no cursor may need a higher `--source-budget`.";
    problems.push({ tone: "warn", what: `${name} is ${span(table.lag_seconds)} behind`, fix });
  }
  if (table.parked > 0) {
    const fix = "Open the table below, or run `rowtide errors list`. Mend the cause, and run `rowtide errors retry`.";
    problems.push({ tone: "warn", what: `${name} has ${counted(table.parked, "parked row")}`, fix });
  }
  return problems;
}
