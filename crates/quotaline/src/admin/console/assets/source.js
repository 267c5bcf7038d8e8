// A box for a policy's TOML, with numbered lines and the server's findings about them.

import { assign, fill, h } from "./dom.js";
import { button, notice } from "./widgets.js";

/** How the server starts a finding that it can place in the text that was put. */
const PLACE = /^run-time:(\d+): (.*)$/s;

/** @param {string} text @param {boolean} readonly */
export function sourceBox(text, readonly) {
  const plain = { spellcheck: "false", autocapitalize: "off", wrap: "off" };
  const input = h("textarea", {
    ...plain,
    name: "text",
    "aria-label": "Policy in TOML",
    "aria-describedby": "findings",
    readonly,
  });
  const gutter = h("div", { class: "gutter", "aria-hidden": "true" });
  const findings = h("div", { id: "findings", role: "status", class: "stack tight" });

  /** @param {number[]} faulty */
  function numberLines(faulty = []) {
    const lines = input.value.split("\n");
    input.rows = Math.max(10, lines.length + 1);
    fill(
      gutter,
      lines.map((_, at) => h("span", { class: faulty.includes(at + 1) && "faulty" }, String(at + 1))),
    );
  }

  /** @param {number} line */
  function goTo(line) {
    const lines = input.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((length, it) => length + it.length + 1, 0);
    input.focus();
    input.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
  }

  /** @param {string} finding */
  function item(finding) {
    const [, line, message] = PLACE.exec(finding) ?? [];
    return h(
      "li",
      {},
      line ? [button(`Line ${line}`, () => goTo(Number(line)), "quiet"), " ", message] : finding,
    );
  }

  /** @param {import("./widgets.js").Tone} tone @param {string} title @param {string[]} found */
  function report(tone, title, found) {
    assign(input, { "aria-invalid": String(tone === "bad") });
    numberLines(tone === "bad" ? found.map((it) => Number(PLACE.exec(it)?.[1])) : []);
    fill(findings, notice(tone, title, found.length > 0 && h("ul", {}, found.map(item))));
  }

  input.value = text;
  input.addEventListener("input", () => numberLines());
  numberLines();
  return {
    input,
    report,
    element: h("div", { class: "stack tight" }, h("div", { class: "source" }, gutter, input), findings),
  };
}
