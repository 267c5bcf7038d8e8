// A table that the server fills a page at a time, under a domain and a text to filter by.

import { fill, form, h } from "./dom.js";
import { button, empty, failure, field, href, select, table, tableRow } from "./widgets.js";

/** @import { Column, Visit } from "./widgets.js" */

const PAGE_SIZE = 50;

/**
 * @template Row
 * @typedef {object} Listing
 * @property {string} page Its address.
 * @property {string} label
 * @property {[field: string, label: string]} filter
 * @property {Column<Row>[]} columns
 * @property {(request: object) => Promise<[rows: Row[], nextPageToken: string]>} read
 * @property {() => HTMLElement} whenEmpty
 */

/** @template Row @param {Visit} visit @param {Listing<Row>} listing */
export function listing({ live, query }, { page, label, filter, columns, read, whenEmpty }) {
  const names = new Set([...live.activity.domains.map((it) => it.name), query.get("domain") ?? ""]);
  /** @type {[string, string][]} */
  const choices = [...names].sort().map((name) => [name, name || "All domains"]);
  const domain = select(choices, "domain", query.get("domain") ?? "");
  const text = h("input", { type: "search", name: filter[0], value: query.get(filter[0]) ?? "" });
  const rows = h("div", {}, h("p", { class: "empty" }, "Loading…"));
  const footer = h("div", { class: "footer" });
  let latest = 0;

  /** @param {Record<string, string>} filters @param {string} page_token */
  async function load(filters, page_token) {
    const turn = ++latest;
    try {
      const [found, next] = await read({ ...filters, page_size: PAGE_SIZE, page_token });
      if (turn !== latest) return;
      if (page_token) append(found);
      else if (found.length > 0) fill(rows, table(label, columns, found));
      else if (Object.values(filters).some(Boolean))
        fill(rows, empty("Nothing matches", "Try other filters."));
      else fill(rows, whenEmpty());
      fill(footer, next !== "" && button("Show more", () => load(filters, next)));
    } catch (error) {
      if (turn !== latest) return;
      if (!page_token) fill(rows);
      const retry = button("Try again", () => load(filters, page_token));
      fill(footer, failure("This list cannot be read.", error, retry));
    }
  }

  /** Focus moves to the first new row, since the button that had it goes away. @param {Row[]} found */
  function append(found) {
    const added = found.map((row) => tableRow(columns, row));
    rows.querySelector("tbody")?.append(...added);
    added[0]?.setAttribute("tabindex", "-1");
    added[0]?.focus();
  }

  function search() {
    const filters = { domain: domain.value, [filter[0]]: text.value.trim() };
    history.replaceState(
      null,
      "",
      href(
        page,
        Object.entries(filters).filter(([, value]) => value),
      ),
    );
    load(filters, "");
  }

  domain.addEventListener("change", search);
  search();
  const controls = [field("Domain", domain), field(filter[1], text), h("button", {}, "Refresh")];
  return h(
    "section",
    { class: "card" },
    form(search, { class: "filters", role: "search" }, controls),
    rows,
    footer,
  );
}
