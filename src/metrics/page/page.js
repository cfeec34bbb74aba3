// Keeps the page current: asks the process, and shows its answer, or that there is none.

import { counted, element, facts, plots, size, span, withCommands } from "./format.js";
import { problemsIn } from "./problems.js";
import { COLUMNS, captureOf, detailOf, phaseOf } from "./tables.js";

const ASK_EVERY_MS = 2000;
const ANSWER_WITHIN_MS = 10000;
const ROWS_AT_ONCE = 100;
const MOST_PROBLEMS = 8;

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const collator = new Intl.Collator("en", { numeric: true });

const view = {
  overview: /** @type {Overview | null} */ (null),
  heardAt: new Date(),
  isLost: false,
  sortedBy: 1,
  isDescending: true,
  shown: ROWS_AT_ONCE,
  /** The tables that are open, by their rows' ids. @type {Map<string, Detail | undefined>} */
  details: new Map(),
};

/** @type {(path: string) => Promise<unknown>} */
async function ask(path) {
  const token = sessionStorage.getItem("token");
  /** @type {HeadersInit} */
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(ANSWER_WITHIN_MS) });
  if (!response.ok) throw new Error(response.statusText);
  return response.json();
}

/** @type {(id: string) => Promise<void>} */
async function askAbout(id) {
  // A table that has left the pipeline has no answer, and no row to show one in.
  const detail = await ask(`table.json?${id}`).catch(() => undefined);
  if (view.details.has(id)) view.details.set(id, /** @type {Detail | undefined} */ (detail));
}

async function update() {
  try {
    view.overview = /** @type {Overview} */ (await ask("status.json"));
    view.heardAt = new Date();
    view.isLost = false;
    await Promise.all([...view.details.keys()].map(askAbout));
  } catch {
    view.isLost = true;
  }
  // Drawing anew would take away what a person is about to copy.
  if (view.isLost || getSelection()?.type !== "Range") draw();
  else drawHeadline();
}

function draw() {
  const problems = drawHeadline();
  const items = problems.slice(0, MOST_PROBLEMS).map(({ tone, what, why, fix }) => {
    const title = problems.length > 1 && element("p", {}, element("strong", {}, what));
    return element("li", { class: tone }, title, why && element("p", {}, ...withCommands(why)), fix && element("p", { class: "faint" }, ...withCommands(fix)));
  });
  const unlisted = problems.length - items.length;
  byId("problems").replaceChildren(...items, ...(unlisted ? [element("li", {}, `And ${unlisted} more. Their tables are first in the list.`)] : []));
  const overview = view.overview;
  if (!overview) return;
  byId("subject").textContent = overview.pipelines.map((pipeline) => pipeline.name).join(", ");
  byId("unlock").hidden = overview.trusted;
  byId("token").hidden = byId("show").hidden = !overview.takes_token;
  const wrong = sessionStorage.getItem("token") ? "That is not the token." : "The token shows them.";
  byId("locked").textContent = `Keys and reasons are hidden, as they may quote data. ${overview.takes_token ? wrong : "To see them here, set metrics_token."}`;
  byId("pipelines").replaceChildren(...overview.pipelines.map((pipeline) => card(pipeline, overview)));
  drawTables();
}

/** @returns {Problem[]} */
function drawHeadline() {
  const heard = view.heardAt.toLocaleTimeString("en-GB");
  /** @type {Problem} */
  const lost = {
    tone: "bad",
    what: "The process does not answer",
    why: `It has stopped, or cannot be reached. What stands below is as of ${heard}.`,
    fix: "Check its host and its log. `rowtide status` works without it. This page keeps asking.",
  };
  const problems = view.isLost || !view.overview ? [lost] : problemsIn(view.overview);
  const tables = view.overview?.pipelines.flatMap((pipeline) => pipeline.tables) ?? [];
  const copying = tables.filter((table) => ["pending", "backfilling", "indexing"].includes(table.phase)).length;
  const well = tables.length === 0 ? "Starting" : `All is well${copying ? `; ${counted(copying, "table")} still being copied` : ""}`;
  const headline = problems.length > 1 ? `${problems.length} things need a look` : (problems[0]?.what ?? well);
  // A screen reader speaks it whenever it is set.
  if (byId("headline").textContent !== headline) byId("headline").textContent = headline;
  byId("verdict").className = problems[0]?.tone ?? (tables.length ? "good" : "busy");
  byId("updated").textContent = view.isLost ? `last heard at ${heard}` : `as of ${heard}`;
  document.title = `${headline} · rowtide`;
  document.body.classList.toggle("lost", view.isLost);
  return problems;
}

/** @type {(pipeline: Pipeline, overview: Overview) => HTMLElement} */
function card(pipeline, overview) {
  const { tables, processes, retained_wal_bytes: retained } = pipeline;
  const open = tables.flatMap((table) => table.open_transaction_seconds ?? []);
  /** @type {[string, string][]} */
  const groups = pipeline.groups.map((group) => [
    `Group ${group.group}`,
    group.consistent ? `consistent as of ${span(group.lag_seconds)} ago` : "not consistent",
  ]);
  const figures = facts([
    ["Source", pipeline.source ?? "no answer yet"],
    ["Processes", processes.map(({ role, tables }) => `${role === "follow" ? "sync" : role}, ${counted(tables, "table")}`).join("; ") || "none"],
    ["Throttle", throttleOf(pipeline)],
    ["Open transactions", open.length ? `the oldest for ${span(Math.max(...open))}` : "none"],
    ["Replication slot", retained === null ? "none" : `${size(retained)} of ${size(pipeline.max_retained_wal_bytes)}`],
    ...groups,
  ]);
  const title = overview.pipelines.length > 1 && element("h2", {}, pipeline.name);
  return element("section", {}, title, figures, plots(pipeline.history, overview.step_seconds, "Longest lag"));
}

/** @type {(pipeline: Pipeline) => string} */
function throttleOf({ processes, throttle_level: level, max_rows_per_second: rows, max_bytes_per_second: bytes }) {
  const reasons = processes.flatMap((process) => process.backing_off ?? []);
  const backingOff = (level || reasons.length) && [level ? `level ${level} of 4` : "another process", ...reasons].join(": ");
  const limits = [rows && counted(rows, "row"), bytes && size(bytes)].map((limit) => limit && `at most ${limit} a second`);
  return [backingOff, ...limits].filter(Boolean).join("; ") || "full speed";
}

function drawTables() {
  const { pipelines, step_seconds: step } = view.overview ?? { pipelines: [], step_seconds: 1 };
  /** @type {Row[]} */
  const all = pipelines.flatMap(({ name: pipeline, tables }) =>
    tables.map((table) => {
      const label = pipelines.length > 1 ? `${pipeline}: ${table.table}` : table.table;
      return { ...table, pipeline, label, id: String(new URLSearchParams({ pipeline, table: table.table })) };
    }),
  );
  const words = search.value.toLowerCase().split(/\s+/);
  const rows = all.filter((row) => words.every((word) => `${row.label} ${phaseOf(row)} ${captureOf(row)}`.toLowerCase().includes(word)));
  const value = COLUMNS[view.sortedBy].value;
  rows.sort((left, right) => {
    const [first, second] = view.isDescending ? [value(right), value(left)] : [value(left), value(right)];
    const order = typeof first === "number" && typeof second === "number" ? first - second : collator.compare(`${first}`, `${second}`);
    return order || collator.compare(left.label, right.label);
  });
  const focused = document.activeElement?.getAttribute("data-id");
  const lines = rows.slice(0, view.shown).flatMap((row) => {
    const line = element("tr", { class: "table" }, ...COLUMNS.map((column) => column.cell(row)));
    line.querySelector("button")?.setAttribute("aria-expanded", String(view.details.has(row.id)));
    return view.details.has(row.id) ? [line, detailOf(row, view.details.get(row.id), step)] : [line];
  });
  byId("rows").replaceChildren(...lines);
  [...byId("rows").querySelectorAll("button")].find((button) => button.dataset.id === focused)?.focus({ preventScroll: true });
  byId("count").textContent = `${rows.length < all.length ? `${rows.length} of ` : ""}${counted(all.length, "table")}`;
  byId("more").hidden = rows.length <= view.shown;
  [...byId("columns").children].forEach((header, at) => {
    header.ariaSort = at === view.sortedBy ? (view.isDescending ? "descending" : "ascending") : null;
  });
}

function listen() {
  COLUMNS.forEach(({ title, hint }, at) => {
    const button = element("button", { title: hint ?? "" }, title);
    button.onclick = () => {
      view.isDescending = at === view.sortedBy ? !view.isDescending : !["Table", "Capture"].includes(title);
      view.sortedBy = at;
      drawTables();
    };
    byId("columns").append(element("th", { class: at > 2 ? "number" : "", scope: "col" }, button));
  });
  search.oninput = drawTables;
  byId("more").onclick = () => {
    view.shown += 5 * ROWS_AT_ONCE;
    drawTables();
  };
  byId("rows").onclick = async ({ target }) => {
    const id = target instanceof HTMLElement && target.dataset.id;
    if (id && !view.details.delete(id)) {
      view.details.set(id, undefined);
      await askAbout(id);
    }
    if (id) drawTables();
  };
  byId("unlock").onsubmit = (event) => {
    event.preventDefault();
    useToken(/** @type {HTMLInputElement} */ (byId("token")).value);
    void update();
  };
}

/** @type {(token: string) => void} */
function useToken(token) {
  // A header takes nothing else, and the failure would look like a lost process.
  sessionStorage.setItem("token", token.trim().replace(/[^\x20-\x7e]/g, "?"));
}

// A link can bring the token after `#`, which a browser sends to no server.
const linked = new URLSearchParams(location.hash.slice(1)).get("token");
if (linked) {
  useToken(linked);
  history.replaceState(null, "", location.pathname);
}
listen();
for (;;) {
  await update();
  const tables = view.overview?.pipelines.reduce((sum, pipeline) => sum + pipeline.tables.length, 0) ?? 0;
  // A millisecond more for each table, as thousands take some work to send.
  await new Promise((resolve) => setTimeout(resolve, ASK_EVERY_MS + tables));
}
