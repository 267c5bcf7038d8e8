// The pieces that several pages share.

import { messageOf } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { moment } from "./format.js";

/** @import { Child } from "./dom.js" */
/** @typedef {"good" | "bad" | "warn" | "plain"} Tone */
/** What a page is given. `signal` aborts when the user leaves it.
 * @typedef {{ live: import("./live.js").Live, query: URLSearchParams, signal: AbortSignal }} Visit */

/** @param {string} page @param {Record<string, string> | string[][]} query */
export const href = (page, query = {}) => `#/${page}?${new URLSearchParams(query)}`.replace(/\?$/, "");

/** @param {string} title @param {string} summary @param {...Child} actions */
export const heading = (title, summary, ...actions) =>
  h(
    "div",
    { class: "heading" },
    h("div", {}, h("h1", { tabindex: -1 }, title), h("p", { class: "muted" }, summary)),
    h("div", { class: "row" }, actions),
  );

/** @param {string} title @param {Child} aside @param {...(Child | Child[])} content */
export const card = (title, aside, ...content) =>
  h("section", { class: "card" }, h("header", {}, h("h2", {}, title), aside), ...content);

/** @param {string} text @param {Tone} tone */
export const badge = (text, tone = "plain") => h("span", { class: `badge ${tone}` }, text);

/** Marks figures that other replicas do not add to. */
export const thisReplica = () => h("span", { class: "badge scope" }, "This replica only");

/** @param {Tone} tone @param {string} title @param {...(Child | Child[])} content */
export const notice = (tone, title, ...content) =>
  h("div", { class: `notice ${tone}` }, h("strong", {}, title), " ", ...content);

/** @param {string} title @param {unknown} error @param {...Child} more */
export function failure(title, error, ...more) {
  const element = notice("bad", title, messageOf(error), " ", more);
  element.role = "alert";
  return element;
}

/** @param {string} title @param {string} hint */
export const empty = (title, hint) => h("div", { class: "empty" }, h("strong", {}, title), h("p", {}, hint));

/** @param {string} label @param {() => unknown} click @param {string} [style] */
export const button = (label, click, style) => h("button", { type: "button", class: style, click }, label);

/** @param {string} label @param {HTMLElement} control */
export const field = (label, control) => h("label", { class: "field" }, h("span", {}, label), control);

/** @param {[value: string, label: string][]} choices @param {string} name @param {string | null} [chosen] */
export function select(choices, name, chosen) {
  const options = choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label));
  return h("select", { name }, options);
}

/** @param {string} iso */
export const time = (iso) => h("time", { datetime: iso, title: iso }, moment(iso));

/** A counter's key. Each value is isolated, so that its direction marks cannot reorder its neighbours.
 * @param {Entry[]} entries */
export function keyOf(entries) {
  if (entries.length === 0) return h("span", { class: "muted" }, "all that it matches");
  const chip = (/** @type {Entry} */ { key, value }) =>
    h("code", { class: "chip" }, h("span", { class: "muted" }, `${key}=`), h("bdi", {}, value || '""'));
  return h("span", { class: "chips" }, entries.map(chip));
}

/** It only repeats figures that stand beside it. @param {number} part @param {number} all @param {Tone} tone */
export function bar(part, all, tone) {
  const filled = h("span", { class: tone });
  filled.style.width = `${all > 0 ? Math.min(100, (100 * part) / all) : 100}%`;
  return h("span", { class: "bar", "aria-hidden": "true" }, filled);
}

/** @param {[string, Child][]} pairs */
export const facts = (pairs) =>
  h(
    "dl",
    { class: "facts" },
    pairs.map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value))),
  );

/** @template Row @typedef {{ name: string, cell: (row: Row) => Child | Child[], style?: string }} Column */

/** @template Row @param {Column<Row>[]} columns @param {Row} row */
export const tableRow = (columns, row) =>
  h(
    "tr",
    {},
    columns.map(({ name, cell, style }) =>
      h("td", { class: style, "data-label": name }, h("div", {}, cell(row))),
    ),
  );

/** @template Row @param {string} label @param {Column<Row>[]} columns @param {Row[]} rows */
export function table(label, columns, rows) {
  const names = columns.map(({ name, style }) => h("th", { scope: "col", class: style }, name));
  const body = rows.map((row) => tableRow(columns, row));
  return h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, names)), h("tbody", {}, body));
}

/** Two texts side by side, with the lines marked that the other lacks.
 * @param {[label: string, text: string]} before @param {[label: string, text: string]} after */
export function comparison(before, after) {
  /** @param {[string, string]} side @param {string} other @param {"del" | "ins"} mark */
  const show = ([label, text], other, mark) => {
    const shared = new Set(other.split(/\r?\n/));
    const lines = text.trimEnd().split(/\r?\n/);
    const marked = lines.map((line) => h(shared.has(line) ? "span" : mark, {}, line || " "));
    const content = text ? h("pre", {}, marked) : h("p", { class: "muted" }, "Nothing");
    return h("figure", {}, h("figcaption", {}, label), content);
  };
  return h("div", { class: "comparison" }, show(before, after[1], "del"), show(after, before[1], "ins"));
}

/** Says that something went well, also to screen readers. @param {string} text */
export function toast(text) {
  const message = h("p", {}, text);
  fill(byId("toast"), message);
  setTimeout(() => message.remove(), 8000);
}
