// Spelling figures, and making elements. Whatever comes from a database enters the page only as text.

/**
 * @param {string} tag
 * @param {Record<string, string>} attributes
 * @param {...(Node | string | false | null | undefined)} children
 * @returns {HTMLElement}
 */
export function element(tag, attributes, ...children) {
  const made = document.createElement(tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children.flatMap((child) => (child ? [child] : [])));
  return made;
}

/** @type {(text: string) => (Node | string)[]} */
export const withCommands = (text) => text.split("`").map((part, at) => (at % 2 ? element("code", {}, part) : part));

/** @type {(value: number | null) => string} */
export const number = (value) => value?.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 }) ?? "–";

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(seconds: number | null) => string} */
export function span(seconds) {
  if (seconds === null) return "–";
  if (seconds < 120) return `${number(seconds)} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${number(seconds / 3600)} h` : `${number(seconds / 86400)} days`;
}

/** @type {(bytes: number) => string} */
export const size = (bytes) => (bytes < 2 ** 30 ? `${number(bytes / 2 ** 20)} MiB` : `${number(bytes / 2 ** 30)} GiB`);

/** @type {(time: string | null) => string} */
export const moment = (time) => (time ? new Date(time).toLocaleString("en-GB", { timeZoneName: "short" }) : "–");

/** @type {(pairs: [string, string][]) => HTMLElement} */
export function facts(pairs) {
  return element("dl", {}, ...pairs.map(([term, text]) => element("div", {}, element("dt", {}, term), element("dd", {}, text))));
}

/** @type {(history: Series, stepSeconds: number, lagTitle: string) => HTMLElement} */
export function plots(history, stepSeconds, lagTitle) {
  const rate = plot("Rows a second", history.rate, stepSeconds, number);
  return element("div", { class: "plots" }, rate, plot(lagTitle, history.lag, stepSeconds, span));
}

/** @type {(title: string, points: (number | null)[], stepSeconds: number, spell: (value: number) => string) => HTMLElement} */
function plot(title, points, stepSeconds, spell) {
  // A young process gets a shorter axis, which then grows to the whole hour.
  const steps = Math.max(points.length, 60 / stepSeconds);
  const peak = Math.max(0, ...points.map((point) => point ?? 0));
  const moves = points.map((point, at) => {
    if (point === null) return "";
    const place = `${steps - (points.length - 1 - at)} ${100 - (peak ? (point / peak) * 96 : 0)}`;
    // A gap shows a time of which nothing is known.
    return (points[at - 1] ?? null) === null ? `M${place}h0` : `L${place}`;
  });
  const namespace = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(namespace, "svg");
  const shape = { viewBox: `0 0 ${steps} 100`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  Object.entries(shape).forEach(([name, value]) => svg.setAttribute(name, value));
  svg.appendChild(document.createElementNS(namespace, "path")).setAttribute("d", moves.join(""));
  /** @type {(tag: string, kind: string, left: string, right: string) => HTMLElement} */
  const ends = (tag, kind, left, right) => element(tag, { class: kind }, element("span", {}, left), element("span", {}, right));
  const caption = ends("figcaption", "", title, `peak ${spell(peak)}`);
  return element("figure", {}, caption, svg, ends("div", "axis faint", `${span(steps * stepSeconds)} ago`, "now"));
}
