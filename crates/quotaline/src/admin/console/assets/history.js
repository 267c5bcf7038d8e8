// The audit trail and the violations, which come from the database.

import { call } from "./api.js";
import { h } from "./dom.js";
import { author, number, perPeriod, seconds } from "./format.js";
import { listing } from "./listing.js";
import { badge, comparison, empty, heading, time } from "./widgets.js";

/** @import { Column, Visit } from "./widgets.js" */

/** @type {Record<string, string>} */
const ACTIONS = {
  put: "Changed",
  delete: "Deleted",
  expire: "Ended",
  reset: "Reset",
  "set-usage": "Set the usage of",
};

/** @param {AuditEntry} entry */
function change({ action, domain, target, before, after, outcome, expire_time }) {
  const verb = action === "put" && !before ? "Added" : (ACTIONS[action] ?? action);
  const summary = h(
    "summary",
    {},
    `${verb} `,
    h("strong", {}, h("bdi", {}, target || "the shared counters")),
    ` in ${domain}`,
  );
  return [
    h("details", {}, summary, comparison(["Before", before], ["After", after])),
    expire_time && h("p", { class: "muted small" }, "Until ", time(expire_time)),
    outcome !== "done" && badge(outcome, outcome === "pending" ? "warn" : "bad"),
  ];
}

/** @type {Column<AuditEntry>[]} */
const AUDIT = [
  { name: "When", cell: (it) => time(it.time) },
  { name: "Who", cell: (it) => author(it.actor, it.on_behalf_of) },
  { name: "What", cell: change, style: "half" },
  { name: "Why", cell: (it) => it.reason || "–" },
];

/** @param {Visit} visit */
export const audit = (visit) => [
  heading("Audit trail", "Who changed what, newest first, on every replica that shares this database."),
  listing(visit, {
    page: "audit",
    label: "Audit trail",
    filter: ["target", "Policy or counter (exact)"],
    columns: AUDIT,
    read: (request) => call("ListAudit", request).then((it) => [it.entries, it.next_page_token]),
    whenEmpty: () =>
      empty("No changes yet", "Each change of a run-time policy or a counter is entered here."),
  }),
];

/** @type {Column<Violation>[]} */
const VIOLATIONS = [
  { name: "Last denied", cell: (it) => time(it.last_time) },
  { name: "Tenant", cell: (it) => h("code", {}, it.tenant || '""') },
  { name: "Endpoint", cell: (it) => h("code", {}, it.endpoint || "–") },
  { name: "Policy", cell: (it) => [h("span", { class: "muted" }, `${it.domain} / `), it.policy] },
  {
    name: "Limit",
    cell: (it) => (it.period && seconds(it.period) > 0 ? perPeriod(it.limit, it.period) : "deny"),
  },
  { name: "Denied", cell: (it) => number(it.count), style: "number" },
  { name: "Alert", cell: (it) => (it.alerted ? badge("Raised", "warn") : "None") },
];

/** @param {Visit} visit */
export const violations = (visit) => [
  heading(
    "Violations",
    "Denied calls by minute, tenant and endpoint, on every replica that shares this database.",
  ),
  listing(visit, {
    page: "violations",
    label: "Violations",
    filter: ["tenant", "Tenant (exact)"],
    columns: VIOLATIONS,
    read: (request) => call("ListViolations", request).then((it) => [it.violations, it.next_page_token]),
    whenEmpty: () =>
      visit.live.activity.domains.some((it) => it.names_tenants)
        ? empty("No violations", "No tenant has been denied lately.")
        : empty(
            "No domain names its tenants",
            "Set tenant_attribute under [domain.NAME] to record violations.",
          ),
  }),
];
