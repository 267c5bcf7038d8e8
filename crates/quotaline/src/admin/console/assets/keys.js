// The most-denied and the busiest keys.

import { call } from "./api.js";
import { assign, h, refresh } from "./dom.js";
import { explainHref } from "./explain.js";
import { number, span } from "./format.js";
import { button, card, empty, failure, keyOf, table, thisReplica } from "./widgets.js";

/** @import { Column, Visit } from "./widgets.js" */

const COUNT = 20;

/** @type {Column<TopKey>[]} */
const COLUMNS = [
  {
    name: "Key",
    cell: (it) => h("a", { href: explainHref(it.domain, it.key), title: "Explain" }, keyOf(it.key)),
  },
  { name: "Policy", cell: (it) => [h("span", { class: "muted" }, `${it.domain} / `), it.policy] },
  { name: "Denied", cell: (it) => number(it.denied), style: "number" },
  { name: "Calls", cell: (it) => number(it.calls), style: "number" },
];

/** @param {Visit} visit */
export function topKeys({ live, signal }) {
  const [list, note] = [h("div", { class: "scroll" }), h("span", { class: "muted small" })];
  /** @type {"most_denied" | "busiest"} */
  let order = "most_denied";
  let isLoading = false;

  async function load() {
    if (isLoading) return;
    isLoading = true;
    try {
      const reply = await call("ListTopKeys", { count: COUNT });
      const window = span(reply.window);
      const nothing = empty(
        order === "busiest" ? "No calls" : "Nobody is being denied",
        `In the last ${window}.`,
      );
      refresh(list, reply[order].length > 0 ? table("Top keys", COLUMNS, reply[order]) : nothing);
      refresh(note, `Last ${window}${reply.sampled ? ", estimated from a sample" : ""}`);
    } catch (error) {
      refresh(list, failure("The keys cannot be read.", error));
    }
    isLoading = false;
  }

  /** @param {string} label @param {typeof order} choice */
  function choose(label, choice) {
    const chosen = button(label, () => {
      order = choice;
      for (const other of choices) assign(other, { "aria-pressed": String(other === chosen) });
      load();
    });
    return assign(chosen, { "aria-pressed": String(choice === order) });
  }

  const choices = [choose("Most denied", "most_denied"), choose("Busiest", "busiest")];
  live.watch(signal, load);
  const controls = h("div", { class: "row spread" }, h("div", { class: "switch" }, choices), note);
  return card("Top keys", thisReplica(), controls, list);
}
