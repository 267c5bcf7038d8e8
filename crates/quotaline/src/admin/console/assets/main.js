// Signs in, keeps the figures fresh, and shows the page that the address names.

import { hasCode, messageOf, token } from "./api.js";
import { assign, byId, fill, form, h, refresh } from "./dom.js";
import { editor } from "./editor.js";
import { explain } from "./explain.js";
import { condition, health } from "./health.js";
import { audit, violations } from "./history.js";
import { Live } from "./live.js";
import { overview } from "./overview.js";
import { policies } from "./policies.js";
import { button, failure, field, heading, href, notice } from "./widgets.js";

/** @import { Child } from "./dom.js" */
/** @import { Visit } from "./widgets.js" */

const POLL_MS = 1000;

/** A page that is `under` another has no link of its own.
 * @type {Map<string, { title: string, show: (visit: Visit) => Child[] | Promise<Child[]>, under?: string }>} */
const PAGES = new Map([
  ["", { title: "Overview", show: overview }],
  ["explain", { title: "Explain", show: explain }],
  ["policies", { title: "Policies", show: policies }],
  ["edit", { title: "Edit a policy", show: editor, under: "policies" }],
  ["violations", { title: "Violations", show: violations }],
  ["audit", { title: "Audit trail", show: audit }],
  ["health", { title: "Health", show: health }],
]);

const [page, banner, session, links] = [byId("page"), byId("banner"), byId("session"), byId("pages")];
let visit = new AbortController();

const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MS));

/** @param {Live} live @param {boolean} takesFocus */
async function showPage(live, takesFocus) {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  const [, name = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const found = PAGES.get(name);
  document.title = `${found?.title ?? "No such page"} · Quotaline`;
  const linked = [...PAGES].filter(([, it]) => !it.under);
  const current = found?.under ?? name;
  fill(
    links,
    linked.map(([to, it]) => h("a", { href: href(to), "aria-current": to === current && "page" }, it.title)),
  );
  let content;
  try {
    content =
      (await found?.show({ live, query: new URLSearchParams(query), signal })) ??
      heading("No such page", "Choose one above.");
  } catch (error) {
    content = [
      heading(found?.title ?? "", ""),
      failure(
        "This page cannot be shown.",
        error,
        button("Try again", () => showPage(live, true)),
      ),
    ];
  }
  if (signal.aborted) return;
  fill(page, content);
  if (!takesFocus) return;
  page.querySelector("h1")?.focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** Resolves once there is a new token to try. */
function askForToken() {
  const wasRefused = token.get() !== null;
  token.forget();
  document.title = "Sign in · Quotaline";
  // A header cannot hold other characters.
  const input = h("input", {
    type: "password",
    name: "token",
    required: true,
    pattern: "[ -~]+",
    autocomplete: "current-password",
  });
  return new Promise((resolve) => {
    const prompt = form(
      () => resolve(token.set(input.value.trim())),
      { class: "card sign-in" },
      h("h1", {}, "Sign in"),
      h(
        "p",
        { class: "muted" },
        "Give one of the tokens under [admin.tokens]. It is kept until this tab closes.",
      ),
      wasRefused && failure("That token was refused.", "It is none of this server's."),
      field("Token", input),
      h("button", { class: "primary" }, "Sign in"),
    );
    fill(page, prompt);
    input.focus();
  });
}

/** @param {unknown} error */
const showOutage = (error) =>
  refresh(banner, notice("bad", messageOf(error), "Any figures here are old. Trying again…"));

async function connect() {
  for (;;) {
    try {
      return await Live.connect();
    } catch (error) {
      if (hasCode(error, "unauthenticated")) {
        fill(banner);
        await askForToken();
      } else {
        showOutage(error);
        await pause();
      }
    }
  }
}

function signOut() {
  token.forget();
  location.reload();
}

/** Ends when the server no longer takes the token. @param {Live} live */
async function follow(live) {
  let isPaused = false;
  const state = h("a", { href: href("health") });
  const toggle = button(
    "Pause",
    () => {
      isPaused = !isPaused;
      toggle.textContent = isPaused ? "Resume" : "Pause";
      showState();
    },
    "quiet",
  );
  /** @param {[string, string]} shown */
  const showState = ([text, tone] = isPaused ? ["Paused", "plain"] : condition(live)) =>
    refresh(assign(state, { class: `badge state ${tone}` }), text);
  const user = h("span", { class: "muted small" }, `${live.access.name} (${live.access.role})`);
  fill(session, state, toggle, user, token.get() !== null && button("Sign out", signOut, "quiet"));
  for (;;) {
    try {
      if (!isPaused) await live.poll();
      fill(banner);
      showState();
    } catch (error) {
      if (hasCode(error, "unauthenticated")) return;
      showOutage(error);
      showState(["No connection", "bad"]);
    }
    await pause();
  }
}

for (;;) {
  const live = await connect();
  const navigate = () => showPage(live, true);
  addEventListener("hashchange", navigate);
  showPage(live, false);
  await follow(live);
  removeEventListener("hashchange", navigate);
  visit.abort();
  fill(links);
  fill(session);
}
