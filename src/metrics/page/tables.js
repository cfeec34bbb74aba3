// The list of tables: its columns, and what a table shows when it is opened.

import { counted, element, facts, moment, number, plots, span, withCommands } from "./format.js";
import { LAGGING_SECONDS } from "./problems.js";

/** @type {Record<string, Tone>} */
const TONES = { stopped: "bad", waiting: "warn", paused: "warn", following: "good", backfilling: "busy", indexing: "busy" };
/** @type {Tone[]} */
const RISING = ["good", "plain", "busy", "warn", "bad"];

/** @type {(row: Row) => string} */
export const phaseOf = (row) => (row.waiting_for !== null && row.phase !== "stopped" ? "waiting" : row.phase);

/** @type {(row: Row) => Tone} */
const toneOf = (row) => TONES[phaseOf(row)] ?? "plain";

/** @type {(row: Row) => string} */
export const captureOf = (row) => row.capture.join(" + ") + (row.group === null ? "" : `, in group ${row.group}`);

/** @type {(title: string, value: (row: Row) => number | null, spell: (value: number | null) => string, limit: number, hint: string) => Column} */
function figure(title, value, spell, limit, hint) {
  /** @type {Column["cell"]} */
  const cell = (row) => element("td", { class: (value(row) ?? 0) > limit ? "number warn" : "number", "data-label": title }, spell(value(row)));
  return { title, value: (row) => value(row) ?? -1, cell, hint };
}

/** @type {Column[]} */
export const COLUMNS = [
  {
    title: "Table",
    value: (row) => row.label,
    cell: (row) => element("td", { class: "name" }, element("button", { "data-id": row.id }, row.label)),
  },
  // The tables that need a person come first.
  { title: "Phase", value: (row) => Math.max(RISING.indexOf(toneOf(row)), row.parked > 0 ? 2.5 : 0), cell: phaseCell },
  { title: "Capture", value: captureOf, cell: (row) => element("td", { "data-label": "Capture" }, captureOf(row) || "–"), hint: "How changes are found" },
  figure("Lag", (row) => row.lag_seconds, span, LAGGING_SECONDS, "How far capture is behind"),
  figure("Deletes", (row) => row.deletes_age_seconds, span, 7200, "The age of the last complete look for deleted rows"),
  figure("Unstamped", (row) => row.unstamped_age_seconds, span, 10800, "The same for changes that no cursor shows"),
  figure("Rows/s", (row) => row.rate, number, Infinity, "Rows written or deleted in a second"),
  figure("Parked", (row) => row.parked, number, 0, "Rows that the target cannot take as they are"),
];

/** @type {(row: Row) => HTMLElement} */
function phaseCell(row) {
  const phase = element("span", { class: `phase ${toneOf(row)}` }, phaseOf(row));
  if (!row.backfill) return element("td", { class: "progress" }, phase);
  const { copied, expected } = row.backfill;
  const left = row.seconds_left === null ? "" : `, ${span(row.seconds_left)} left`;
  const bar = element("progress", { value: String(copied), max: String(expected || 1), "aria-label": "Rows copied" });
  return element("td", { class: "progress" }, phase, bar, element("span", { class: "faint" }, `${number(copied)} of ${number(expected)}${left}`));
}

/** @type {(row: Row, detail: Detail | undefined, stepSeconds: number) => HTMLElement} */
export function detailOf(row, detail, stepSeconds) {
  const figures = facts([
    ["Written", number(row.written)],
    ["Deleted", number(row.deleted)],
    ["Last commit", moment(row.last_commit)],
    ["Last comparison", moment(row.last_comparison)],
    ["Oldest open transaction", span(row.open_transaction_seconds)],
  ]);
  const over = row.last_error_over ? `, over${row.last_error_over_at ? ` since ${moment(row.last_error_over_at)}` : ""}` : "";
  const error = row.last_error !== null && note(`An error of ${moment(row.last_error_at)}${over}`, row.last_error);
  const waiting = row.waiting_for !== null && note(`Waiting since ${moment(row.waiting_since)}`, row.waiting_for);
  const parts = [figures, error, waiting, row.parked > 0 && parkedRows(row, detail), detail && plots(detail.history, stepSeconds, "Lag")];
  return element("tr", { class: "detail" }, element("td", { colspan: String(COLUMNS.length) }, ...parts));
}

/** @type {(title: string, text: string) => HTMLElement} */
const note = (title, text) => element("p", {}, element("b", {}, `${title}. `), ...withCommands(text));

/** @type {(row: Row, detail: Detail | undefined) => HTMLElement} */
function parkedRows(row, detail) {
  if (!detail?.parked) return note(counted(row.parked, "parked row"), "`rowtide errors list` shows their keys and reasons.");
  const items = detail.parked.map(({ key, column, reason, waits }) =>
    element("li", {}, element("code", {}, key), column ? ` in ${column}: ` : " ", reason, waits && " It is retried by itself."),
  );
  const some = items.length < row.parked ? `, of which ${items.length} are` : "";
  return element("div", {}, element("b", {}, `${counted(row.parked, "parked row")}${some}:`), element("ul", {}, ...items));
}
