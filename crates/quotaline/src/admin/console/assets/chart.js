// Calls a second over the last two minutes. The legend gives the latest rates, or those under the pointer.

import { assign, fill, h, svg } from "./dom.js";
import { rate } from "./format.js";
import { WINDOW_SECONDS } from "./live.js";

/** @import { Point } from "./live.js" */

const NAMES = { allowed: "allowed", denied: "denied", shadow_denied: "would deny" };
/** The chart is this wide and this high, before it is stretched. */
const SIZE = 100;

/** The next round number, so that the scale seldom moves. @param {number} most */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(Math.max(most, 1)));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= most) ?? 10);
}

/** @param {(keyof Counts)[]} counts The lines to draw. */
export function chart(counts) {
  const lines = counts.map((count) => ({
    count,
    area: svg("path", { class: `area ${count}` }),
    line: svg("path", { class: `line ${count}` }),
    figure: h("strong"),
  }));
  const cursor = svg("path", { class: "cursor" });
  const grid = svg("path", { class: "grid", d: `M0 0H${SIZE}M0 ${SIZE / 2}H${SIZE}M0 ${SIZE}H${SIZE}` });
  const plot = svg("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img" });
  fill(
    plot,
    grid,
    lines.map((it) => it.area),
    lines.map((it) => it.line),
    cursor,
  );
  const [scale, when] = [h("div", { class: "scale", "aria-hidden": "true" }), h("span", { class: "muted" })];
  const legend = lines.map(({ count, figure }) =>
    h("span", { class: `key ${count}` }, figure, ` ${NAMES[count]}`),
  );
  const axis = h(
    "div",
    { class: "axis", "aria-hidden": "true" },
    h("span", {}, "2 min ago"),
    h("span", {}, "now"),
  );

  /** @type {Point[]} */
  let points = [];
  /** From 0 to SIZE. @type {number | undefined} */
  let pointer;
  const age = (/** @type {Point} */ point) => (points.at(-1)?.time ?? 0) - point.time;
  const x = (/** @type {Point} */ point) => SIZE * (1 - age(point) / WINDOW_SECONDS);

  function showFigures() {
    const from = pointer;
    const pointed = from === undefined ? undefined : points.find((point) => x(point) >= from);
    const shown = pointed ?? points.at(-1);
    for (const { count, figure } of lines) figure.textContent = shown ? `${rate(shown[count])}/s` : "–";
    when.textContent = pointed ? `${Math.round(age(pointed))} s ago` : "";
    assign(cursor, { d: pointed && `M${x(pointed)} 0V${SIZE}` });
  }

  /** @param {Point[]} latest */
  function draw(latest) {
    points = latest;
    const peaks = counts.map((count) => Math.max(0, ...points.map((point) => point[count])));
    const top = ceiling(Math.max(...peaks));
    for (const [position, { count, area, line }] of lines.entries()) {
      const path = points
        .map((it) => `${x(it).toFixed(2)} ${(SIZE * (1 - it[count] / top)).toFixed(2)}`)
        .join("L");
      // A line that never left zero would hide the others there.
      const first = position === 0 || peaks[position] ? points[0] : undefined;
      assign(line, { d: first && `M${path}` });
      assign(area, { d: first && `M${path}V${SIZE}H${x(first)}Z` });
    }
    fill(
      scale,
      [top, top / 2, 0].map((mark) => h("span", {}, rate(mark))),
    );
    const highest = counts.map((count, position) => `${rate(peaks[position] ?? 0)} ${NAMES[count]}`);
    assign(plot, { "aria-label": `Calls a second over two minutes. At most ${highest.join(" and ")}.` });
    showFigures();
  }

  plot.addEventListener("pointermove", (event) => {
    const { left, width } = plot.getBoundingClientRect();
    const { clientX } = /** @type {PointerEvent} */ (event);
    pointer = (SIZE * (clientX - left)) / width;
    showFigures();
  });
  plot.addEventListener("pointerleave", () => {
    pointer = undefined;
    showFigures();
  });
  return {
    draw,
    element: h("div", { class: "chart" }, h("p", { class: "legend" }, legend, when), scale, plot, axis),
  };
}
