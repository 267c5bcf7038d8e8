// Adds, changes or deletes one run-time policy.

import { call, hasCode, messageOf } from "./api.js";
import { fill, form, h } from "./dom.js";
import { expiryField } from "./expiry.js";
import { author, moment } from "./format.js";
import { sourceBox } from "./source.js";
import { button, comparison, failure, field, heading, href, notice, toast } from "./widgets.js";

/** @import { Visit } from "./widgets.js" */
/**
 * What the editor started from. Without `stored`, there was no run-time policy of this name.
 * @typedef {{ domain: string, name: string, text: string, summary: string, stored?: RunTimePolicy }} Base
 */

const CHECK_DELAY_MS = 400;

/** Unsaved texts by address, each with its base, so that coming back to one cannot hide a conflict.
 * @type {Map<string, { base: Base, text: string }>} */
const drafts = new Map();
addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

/** @param {string} domain @param {string} name */
async function readStored(domain, name) {
  const { policies } = await call("ListPolicies", { domain, name_prefix: name, page_size: 1 });
  return policies.find((it) => it.name === name);
}

/** @param {RunTimePolicy} policy */
const lastChange = ({ revision, updated_by, on_behalf_of, update_time }) =>
  `Revision ${revision}, by ${author(updated_by, on_behalf_of)}, ${moment(update_time)}.`;

/** @param {string} domain @param {string} name @param {string[]} lines */
const template = (domain, name, ...lines) =>
  ["[[policy]]", `domain = ${JSON.stringify(domain)}`, `name = ${JSON.stringify(name)}`, ...lines, ""].join(
    "\n",
  );

/** @param {Visit} visit @returns {Promise<Base>} */
async function readBase({ live, query }) {
  const [domain, name] = [
    query.get("domain") ?? live.activity.domains[0]?.name ?? "api",
    query.get("name") ?? "",
  ];
  if (!name) {
    const text = template(
      domain,
      "new-policy",
      'match = { user = "ann" }',
      'per = ["user"]',
      'limits = ["100/h"]',
    );
    return {
      domain,
      name,
      text,
      summary: 'To raise a limit, add overrides = "NAME". Without it, this policy applies beside the others.',
    };
  }
  const stored = await readStored(domain, name);
  if (stored) return { domain, name, stored, text: stored.text, summary: lastChange(stored) };
  const { text, location } = await call("GetPolicyText", { domain, name });
  if (text)
    return {
      domain,
      name,
      text,
      summary: `From ${location}. Saving it under this name takes its place.`,
    };
  const override = template(
    domain,
    "new-override",
    `overrides = ${JSON.stringify(name)}`,
    'limits = ["100/h"]',
  );
  return {
    domain,
    name,
    text: override,
    summary: "This rule is in Envoy's format. A run-time policy can override it.",
  };
}

/** @param {Visit} visit @returns {Promise<import("./dom.js").Child[]>} */
export async function editor(visit) {
  const address = String(visit.query);
  const draft = drafts.get(address);
  const base = draft?.base ?? (await readBase(visit));
  const { domain, name, stored } = base;
  const { readOnlyReason, access } = visit.live;
  const source = sourceBox(draft?.text ?? base.text, readOnlyReason !== "");
  const expiry = expiryField(stored?.expire_time);
  const reason = h("input", {
    name: "reason",
    required: true,
    maxlength: 250,
    placeholder: "For the audit trail",
  });
  const person = h("input", { name: "on_behalf_of", maxlength: 250 });
  const outcome = h("div", { tabindex: -1, class: "outcome" });
  let [isBusy, timer] = [false, 0];

  const signature = () => ({ reason: reason.value, on_behalf_of: person.value });

  function discard() {
    drafts.delete(address);
    dispatchEvent(new HashChangeEvent("hashchange"));
  }

  /** @param {string} message */
  function finish(message) {
    drafts.delete(address);
    toast(message);
    if (!visit.signal.aborted) location.hash = href("policies");
  }

  /** @param {HTMLElement} element */
  function tell(element) {
    fill(outcome, element).focus();
  }

  /** One change at a time. @param {string} title What a failure means. @param {() => Promise<void>} change */
  async function attempt(title, change) {
    if (isBusy) return;
    isBusy = true;
    fill(outcome);
    await change().catch((error) => {
      const isInDoubt = hasCode(error, "unreachable") || hasCode(error, "unavailable");
      tell(failure(isInDoubt ? "The change was not confirmed." : title, error));
    });
    isBusy = false;
  }

  /** Gives the policy that `text` describes, if it is valid. @param {string} text */
  async function check(text) {
    clearTimeout(timer);
    try {
      const { policy, warnings } = await call("PutPolicy", { text, validate_only: true });
      const isOther = policy.domain !== domain || policy.name !== name;
      const exists = visit.live.domain(policy.domain)?.policies.some((it) => it.name === policy.name);
      const effect = `Saving ${exists || !isOther ? "replaces" : "adds"} “${policy.name}” of ${policy.domain}`;
      const beside = /^\s*overrides\s*=/m.test(text)
        ? ""
        : ` Both will apply. To raise a limit, add overrides = "${name}" and leave out per.`;
      const title = isOther && name ? `Valid. ${effect}, and keeps “${name}”.${beside}` : `Valid. ${effect}.`;
      if (text === source.input.value) source.report(warnings.length > 0 ? "warn" : "good", title, warnings);
      return policy;
    } catch (error) {
      if (!hasCode(error, "invalid_argument")) throw error;
      if (text === source.input.value)
        source.report("bad", "This policy is not valid.", messageOf(error).split("\n"));
      return undefined;
    }
  }

  /** @param {RunTimePolicy} [seen] The version to replace, if it is not the one that the editor started from. */
  const save = (seen) =>
    attempt("The policy was not saved.", async () => {
      const { value: text } = source.input;
      const mine = await check(text);
      if (!mine) return source.input.focus();
      const known = [seen, stored].find((it) => it?.domain === mine.domain && it.name === mine.name);
      try {
        const request = { text, revision: known?.revision ?? 0, ...expiry.request(), ...signature() };
        const { policy } = await call("PutPolicy", request);
        finish(`“${policy.name}” is in force at revision ${policy.revision}.`);
      } catch (error) {
        if (!hasCode(error, "aborted")) throw error;
        const theirs = await readStored(mine.domain, mine.name);
        const overwrite = () => editing.reportValidity() && save(theirs ?? { ...mine, revision: 0 });
        tell(conflict(theirs, text, overwrite, discard));
      }
    });

  function askToDelete() {
    if (!reason.reportValidity()) return;
    const remove = () =>
      attempt("The policy was not deleted.", async () => {
        await call("DeletePolicy", { domain, name, revision: stored?.revision, ...signature() });
        finish(`“${name}” is deleted.`);
      });
    const choices = h(
      "div",
      { class: "row" },
      button("Delete it", remove, "danger"),
      button("Keep it", () => fill(outcome)),
    );
    tell(notice("warn", `Delete “${name}”?`, "A file's policy of the same name would apply again.", choices));
  }

  source.input.addEventListener("input", () => {
    const { value: text } = source.input;
    if (text === base.text) drafts.delete(address);
    else drafts.set(address, { base, text });
    clearTimeout(timer);
    const unchecked = (/** @type {unknown} */ error) =>
      source.report("warn", "Not checked.", [messageOf(error)]);
    timer = setTimeout(() => check(text).catch(unchecked), CHECK_DELAY_MS);
  });

  const controls = h(
    "div",
    { class: "card" },
    !readOnlyReason && expiry.elements,
    field("Reason", reason),
    field("On behalf of (optional)", person),
    h(
      "div",
      { class: "row" },
      !readOnlyReason && h("button", { class: "primary" }, "Save"),
      h("a", { class: "button", href: href("policies"), click: () => drafts.delete(address) }, "Cancel"),
      stored && button("Delete…", askToDelete, "danger"),
    ),
  );
  const mayChange = access.role === "admin" && (stored !== undefined || !readOnlyReason);
  const editing = form(
    () => readOnlyReason || save(),
    { class: "split main" },
    source.element,
    mayChange && controls,
  );
  const trail =
    name !== "" && h("a", { class: "button", href: href("audit", { domain, target: name }) }, "History");
  return [
    heading(name ? `${domain} / ${name}` : "New policy", base.summary, trail),
    readOnlyReason !== "" && notice("plain", "Read-only:", `${readOnlyReason}.`),
    stored?.problem ? notice("bad", "This policy is set aside.", stored.problem) : false,
    draft && notice("plain", "This is your unsaved text.", button("Discard it", discard, "quiet")),
    outcome,
    editing,
  ];
}

/** @param {RunTimePolicy | undefined} theirs @param {string} mine @param {() => unknown} overwrite @param {() => void} discard */
function conflict(theirs, mine, overwrite, discard) {
  const ends = theirs?.expire_time ? ` It ends ${moment(theirs.expire_time)}.` : "";
  return notice(
    "warn",
    theirs
      ? "Not saved: someone else has saved this policy."
      : "Not saved: this policy has been deleted, or has ended.",
    theirs && lastChange(theirs) + ends,
    comparison(["Theirs", theirs?.text ?? ""], ["Yours", mine]),
    h(
      "div",
      { class: "row" },
      button("Save mine anyway", overwrite, "danger"),
      button("Discard mine", discard),
    ),
  );
}
