// The run-time policies, and those of the files.

import { call } from "./api.js";
import { h } from "./dom.js";
import { author, number } from "./format.js";
import { listing } from "./listing.js";
import { badge, card, empty, heading, href, table, time } from "./widgets.js";

/** @import { Column, Visit } from "./widgets.js" */

/** @type {Column<{ domain: string, name: string }>[]} */
const NAME = [
  { name: "Name", cell: ({ domain, name }) => h("a", { href: href("edit", { domain, name }) }, name) },
  { name: "Domain", cell: (it) => it.domain },
];

/** @type {Column<RunTimePolicy>[]} */
const RUN_TIME = [
  ...NAME,
  {
    name: "State",
    cell: (it) =>
      it.problem
        ? [badge("Set aside", "bad"), h("p", { class: "small" }, it.problem)]
        : badge("In force", "good"),
  },
  { name: "Ends", cell: (it) => (it.expire_time ? time(it.expire_time) : "Never") },
  {
    name: "Last change",
    cell: (it) => [
      time(it.update_time),
      h("p", { class: "muted small" }, author(it.updated_by, it.on_behalf_of)),
    ],
  },
  { name: "Revision", cell: (it) => number(it.revision), style: "number" },
];

/** @param {Visit} visit */
export function policies(visit) {
  const { live } = visit;
  const create =
    !live.readOnlyReason && h("a", { class: "button primary", href: href("edit") }, "New policy");
  const fromFiles = live.activity.domains.flatMap(({ name: domain, policies }) =>
    policies.filter((it) => !it.run_time && it.limits.length > 0).map((it) => ({ ...it, domain })),
  );
  /** @type {Column<PolicyActivity>} */
  const limits = {
    name: "Limits",
    cell: (it) => [it.limits.join(" · "), " ", it.shadow && badge("Shadow", "warn")],
  };
  return [
    heading(
      "Policies",
      "A run-time policy is in force at once, and replaces a file's policy of the same name.",
      create,
    ),
    listing(visit, {
      page: "policies",
      label: "Run-time policies",
      filter: ["name_prefix", "Name starts with"],
      columns: RUN_TIME,
      read: (request) => call("ListPolicies", request).then((it) => [it.policies, it.next_page_token]),
      whenEmpty: () => empty("No run-time policies", "Add one to change a limit without touching a file."),
    }),
    fromFiles.length > 0 &&
      card("From files", false, table("Policies from files", [...NAME, limits], fromFiles)),
  ];
}
