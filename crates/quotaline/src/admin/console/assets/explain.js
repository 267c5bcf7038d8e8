// Which policies a call would get, and how its limits stand.

import { call } from "./api.js";
import { fill, form, h } from "./dom.js";
import { number, perPeriod, span } from "./format.js";
import {
  badge,
  bar,
  button,
  card,
  empty,
  failure,
  field,
  heading,
  href,
  keyOf,
  notice,
  select,
  table,
} from "./widgets.js";

/** @import { Column, Visit } from "./widgets.js" */

/** @param {string} domain @param {Entry[]} entries */
export const explainHref = (domain, entries) =>
  href("explain", [["domain", domain], ...entries.flatMap((it) => Object.entries(it))]);

/** @param {Visit} visit */
export function explain({ live, query }) {
  const title = heading(
    "Explain a call",
    "See which policies a call gets, and its quota. Nothing is charged.",
  );
  const names = live.activity.domains.map((it) => it.name);
  if (names.length === 0) return [title, empty("No domains", "This server has no policies yet.")];
  const domain = select(
    names.map((name) => [name, name]),
    "domain",
    query.get("domain"),
  );
  const values = query.getAll("value");
  const attributes = attributeList(query.getAll("key").map((key, at) => ({ key, value: values[at] ?? "" })));
  const verdict = h(
    "div",
    { role: "status" },
    empty("No call yet", "Give the attributes that a caller would send."),
  );
  const details = h("div", { class: "stack" });
  let latest = 0;

  async function submit() {
    const [turn, entries] = [++latest, attributes.entries()];
    history.replaceState(null, "", explainHref(domain.value, entries));
    // Only a descriptor keeps an order, or a key that is given twice.
    const isOrdered =
      live.domain(domain.value)?.envoy_format || new Set(entries.map((it) => it.key)).size < entries.length;
    const given = isOrdered
      ? { descriptors: [{ entries }] }
      : { attributes: Object.fromEntries(entries.map((it) => [it.key, it.value])) };
    try {
      const reply = await call("ExplainCall", { domain: domain.value, ...given });
      if (turn !== latest) return;
      fill(verdict, verdictOf(reply));
      fill(details, detailsOf(domain.value, reply));
    } catch (error) {
      if (turn !== latest) return;
      fill(verdict, failure("This call cannot be explained.", error));
      fill(details);
    }
  }

  if (names.includes(query.get("domain") ?? "")) submit();
  const question = form(
    submit,
    { class: "card" },
    field("Domain", domain),
    attributes.element,
    h("button", { class: "primary" }, "Explain"),
  );
  return [
    title,
    h("div", { class: "split aside" }, question, h("div", { class: "stack" }, verdict, details)),
  ];
}

/** @param {Entry[]} initial */
function attributeList(initial) {
  /** @type {Set<{ key: HTMLInputElement, value: HTMLInputElement }>} */
  const inputs = new Set();
  const rows = h("div", { class: "stack tight" });
  const adder = button("Add an attribute", () => add({ key: "", value: "" }).focus(), "quiet");

  /** @param {Entry} entry */
  function add(entry) {
    const plain = { spellcheck: "false", autocapitalize: "off" };
    const key = h("input", {
      ...plain,
      name: "key",
      value: entry.key,
      placeholder: "name",
      "aria-label": "Name",
    });
    const value = h("input", {
      ...plain,
      name: "value",
      value: entry.value,
      placeholder: "value",
      "aria-label": "Value",
    });
    const pair = { key, value };
    const remove = button("×", () => {
      inputs.delete(pair);
      row.remove();
      adder.focus();
    });
    remove.ariaLabel = "Remove this attribute";
    value.addEventListener("input", () => key.toggleAttribute("required", value.value !== ""));
    const row = h("div", { class: "attribute" }, key, value, remove);
    inputs.add(pair);
    rows.append(row);
    return key;
  }

  for (const entry of initial.length > 0 ? initial : [{ key: "", value: "" }]) add(entry);
  return {
    element: h("fieldset", {}, h("legend", {}, "Attributes"), rows, adder),
    entries: () =>
      [...inputs].map((it) => ({ key: it.key.value.trim(), value: it.value.value })).filter((it) => it.key),
  };
}

/** @param {Explanation} explanation */
function verdictOf({ allowed, retry_after, applied }) {
  if (allowed)
    return notice("good", "This call would be allowed.", applied.length === 0 && "No policy applies to it.");
  return notice(
    "bad",
    "This call would be denied.",
    retry_after ? `It can pass in ${span(retry_after)}.` : "Waiting does not help.",
  );
}

/** @type {Column<LimitStatus>[]} */
const QUOTA = [
  { name: "Policy", cell: (it) => [it.policy, " ", it.shadow && badge("Shadow", "warn")] },
  {
    name: "Limit",
    cell: (it) => (it.in_flight ? `${number(it.limit)} in flight` : perPeriod(it.limit, it.period)),
  },
  { name: "Used", cell: usage, style: "wide" },
  {
    name: "Left",
    cell: (it) => (it.remaining === undefined ? "unknown" : number(it.remaining)),
    style: "number",
  },
  { name: "More in", cell: (it) => (it.used ? span(it.reset_after) : "–"), style: "number" },
];

/** @param {LimitStatus} limit */
function usage({ used, limit, burst, exceeded, shadow }) {
  if (used === undefined) return "unknown";
  const tone = exceeded ? (shadow ? "warn" : "bad") : "plain";
  const capacity = burst ?? limit;
  return [
    `${number(used)} of ${number(capacity)} `,
    exceeded && badge("Exceeded", tone),
    bar(used, capacity, tone),
  ];
}

/** @param {string} domain @param {Explanation} explanation */
function detailsOf(domain, { limits, degraded, applied, skipped, skipped_count, paths, missing_attributes }) {
  /** @type {Column<{ policy: string, location: string }>} */
  const policy = {
    name: "Policy",
    cell: (it) => [
      h("a", { href: href("edit", { domain, name: it.policy }) }, it.policy),
      h("p", { class: "muted small" }, it.location),
    ],
  };
  /** @type {Column<AppliedPolicy>[]} */
  const applies = [
    policy,
    {
      name: "Limits",
      cell: (it) => [...it.limits.map((text) => h("p", {}, text)), it.shadow && badge("Shadow", "warn")],
    },
    { name: "Counts", cell: (it) => keyOf(it.counter) },
    { name: "Replaces", cell: (it) => it.replaces.join(", ") || "–" },
  ];
  const unlisted = skipped_count - skipped.length;
  return [
    degraded && notice("warn", "The store did not answer.", "The quota is the last that this replica knew."),
    missing_attributes.length > 0 &&
      notice("warn", "Missing, and counted as empty:", missing_attributes.join(", ")),
    limits.length > 0 && card("Quota", false, table("Quota", QUOTA, limits)),
    applied.length > 0 &&
      card(
        "Policies that apply",
        paths.length > 0 && keyOf(paths.map((value) => ({ key: "path", value }))),
        table("Policies that apply", applies, applied),
      ),
    skipped.length > 0 &&
      card(
        "Policies that do not",
        unlisted > 0 && h("span", { class: "muted small" }, `${number(unlisted)} more are not listed`),
        table("Policies that do not apply", [policy, { name: "Why", cell: (it) => it.reason }], skipped),
      ),
  ];
}
