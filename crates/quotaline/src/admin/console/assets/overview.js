// Live rates, for all calls and for each policy.

import { chart } from "./chart.js";
import { fill, h, refresh } from "./dom.js";
import { number, percent, span } from "./format.js";
import { topKeys } from "./keys.js";
import { seriesKey, sum } from "./live.js";
import { badge, bar, card, empty, facts, heading, href, thisReplica } from "./widgets.js";

/** @import { Point } from "./live.js" */
/** @import { Visit } from "./widgets.js" */

const MAX_CHARTS = 24;
/** The name under which the server counts what has no series of its own. */
const OTHER = "(other)";

/** @param {Visit} visit */
export function overview(visit) {
  const { live, signal } = visit;
  const [all, totals] = [chart(["allowed", "denied"]), h("div")];
  live.watch(signal, () => {
    const [allowed, denied] = [sum(live.activity, "allowed"), sum(live.activity, "denied")];
    all.draw(live.points(seriesKey()));
    refresh(
      totals,
      facts([
        ["Allowed since the start", number(allowed)],
        ["Denied", `${number(denied)} (${percent(denied, allowed + denied)})`],
        ["Running for", span(`${Math.ceil(Number.parseFloat(live.activity.uptime))}s`)],
      ]),
    );
  });
  return [
    heading(
      "Overview",
      `What the replica at ${location.host} decides. Other replicas have figures of their own.`,
    ),
    h("div", { class: "split lead" }, card("All calls", thisReplica(), all.element, totals), topKeys(visit)),
    policyCharts(visit),
  ];
}

/** @param {Visit} visit */
function policyCharts({ live, signal }) {
  const filter = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter the policies" });
  const [grid, note] = [h("div", { class: "grid" }), h("div")];
  /** @type {Map<string, ReturnType<typeof policyCard>>} */
  let cards = new Map();

  function show() {
    const policies = live.activity.domains.flatMap(({ name: domain, policies }) =>
      policies.map((policy) => ({ domain, policy, points: live.points(seriesKey(domain, policy.name)) })),
    );
    const wanted = filter.value.trim().toLowerCase();
    const matching = policies.filter((it) => `${it.domain} ${it.policy.name}`.toLowerCase().includes(wanted));
    const busiest = new Set(matching.toSorted((a, b) => load(b) - load(a)).slice(0, MAX_CHARTS));
    const before = cards;
    cards = new Map();
    for (const { domain, policy, points } of matching.filter((it) => busiest.has(it))) {
      const key = seriesKey(domain, policy.name, String(policy.shadow));
      const shown = before.get(key) ?? policyCard(domain, policy);
      shown.update(policy, points);
      cards.set(key, shown);
    }
    // Cards stay in place, and keep the focus, unless the set of them changes.
    if ([...cards.keys()].join() !== [...before.keys()].join())
      fill(
        grid,
        [...cards.values()].map((it) => it.element),
      );
    refresh(note, explainGaps(policies.length, matching.length));
  }

  filter.addEventListener("input", show);
  live.watch(signal, show);
  const title = h("div", { class: "row" }, h("h2", {}, "Policies"), thisReplica());
  return h("section", { class: "stack" }, h("div", { class: "heading" }, title, filter), grid, note);
}

/** Recent calls, with all earlier ones to break a tie. @param {{ policy: PolicyActivity, points: Point[] }} it */
function load({ policy, points }) {
  const calls = (/** @type {Required<Counts>} */ it) => it.allowed + it.denied + it.shadow_denied;
  return points.reduce((all, point) => all + calls(point), 1 - 1 / (1 + calls(policy)));
}

/** @param {number} policies @param {number} matching */
function explainGaps(policies, matching) {
  if (policies === 0)
    return empty("No policies", "Start the server with --config or --rules, or add one under Policies.");
  if (matching === 0) return empty("No policy matches", "Try another filter.");
  const text = `These are the ${MAX_CHARTS} busiest of ${number(matching)}. Filter to see the others.`;
  return matching > MAX_CHARTS && h("p", { class: "muted" }, text);
}

/** @param {string} domain @param {PolicyActivity} policy */
function policyCard(domain, { name, shadow }) {
  const rates = chart(["allowed", shadow ? "shadow_denied" : "denied"]);
  const [marks, limits, totals] = [h("span", { class: "row" }), h("p", { class: "muted small" }), h("div")];
  const title =
    name === OTHER ? "All other policies" : h("a", { href: href("edit", { domain, name }) }, name);
  const header = h("header", {}, h("h3", {}, h("span", { class: "muted" }, `${domain} / `), title), marks);
  return {
    element: h("article", { class: "card policy" }, h("div", {}, header, limits), rates.element, totals),
    /** @param {PolicyActivity} policy @param {Point[]} points */
    update(policy, points) {
      rates.draw(points);
      refresh(marks, policy.run_time && badge("Run-time"), shadow && badge("Shadow", "warn"));
      refresh(limits, policy.limits.join(" · "));
      refresh(totals, policyTotals(policy), policy.peaks.map(peak));
    },
  };
}

/** @param {PolicyActivity} policy */
function policyTotals({ shadow, allowed, denied, shadow_denied }) {
  const refused = shadow ? shadow_denied : denied;
  return facts([
    ["Allowed", number(allowed)],
    [shadow ? "Would have denied" : "Denied", `${number(refused)} (${percent(refused, allowed + refused)})`],
  ]);
}

/** @param {Peak} peak */
function peak({ limit, capacity, used }) {
  const isReached = used >= capacity;
  return h(
    "div",
    { class: "peak small" },
    h("p", {}, "Peak use ", h("strong", {}, number(used)), ` of ${limit}`),
    bar(used, capacity, isReached ? "warn" : "plain"),
    isReached && h("p", { class: "muted" }, "Use stops at the limit. Raise it to see the true peak."),
  );
}
