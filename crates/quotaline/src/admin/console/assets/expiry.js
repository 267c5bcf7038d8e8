// When a policy ends.

import { h } from "./dom.js";
import { moment } from "./format.js";
import { field, select } from "./widgets.js";

/** @param {string | undefined} current The expiry that the policy has now, which stays unless it is changed. */
export function expiryField(current) {
  /** @type {[string, string][]} */
  const choices = [
    ["never", "Never"],
    ["3600s", "In 1 hour"],
    ["86400s", "In 24 hours"],
    ["604800s", "In 7 days"],
    ["date", "At a date and time…"],
  ];
  if (current) choices.unshift(["keep", `As before: ${moment(current)}`]);
  const choice = select(choices, "expiry");
  const date = h("input", { type: "datetime-local", name: "date", max: "9999-01-01T00:00" });
  const dateField = field(`Date and time (${Intl.DateTimeFormat().resolvedOptions().timeZone})`, date);

  function toggle() {
    date.required = choice.value === "date";
    dateField.hidden = !date.required;
  }

  /** The fields of PutPolicy. */
  function request() {
    if (choice.value === "never") return {};
    if (choice.value === "keep") return { expire_time: current };
    return choice.value === "date"
      ? { expire_time: new Date(date.value).toISOString() }
      : { ttl: choice.value };
  }

  choice.addEventListener("change", toggle);
  toggle();
  return { request, elements: [field("Ends", choice), dateField] };
}
