// Figures and times, as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
  ["ms", 0.001],
];

/** @param {number} value */
export const number = (value) => whole.format(value);

/** @param {number} perSecond */
export const rate = (perSecond) => compact.format(Math.round(perSecond * 10) / 10);

/** A part that is not nothing never shows as 0%. @param {number} part @param {number} all */
export function percent(part, all) {
  const share = all > 0 ? (100 * part) / all : 0;
  return share > 0 && share < 0.1 ? "<0.1%" : `${Number(share.toFixed(1))}%`;
}

/** @param {string} duration Such as "1.5s". */
export const seconds = (duration) => Number.parseFloat(duration);

/** Its two largest units, such as "1 h 5 min". @param {string} duration */
export function span(duration) {
  const exact = seconds(duration);
  let left = Math.round((exact < 10 ? exact : Math.ceil(exact)) * 1000);
  const parts = UNITS.map(([unit, length]) => {
    const amount = Math.floor(left / (length * 1000));
    left -= amount * length * 1000;
    return amount > 0 ? `${amount} ${unit}` : "";
  });
  const first = parts.findIndex(Boolean);
  return first < 0
    ? "0 s"
    : parts
        .slice(first, first + 2)
        .join(" ")
        .trim();
}

/** Such as "100 per h". @param {number} limit @param {string} period */
export const perPeriod = (limit, period) => `${number(limit)} per ${span(period).replace(/^1 (\w+)$/, "$1")}`;

/** In the browser's time zone. @param {string} time */
export const moment = (time) => date.format(new Date(time));

/** @param {string} actor @param {string} onBehalfOf */
export const author = (actor, onBehalfOf) => (onBehalfOf ? `${actor}, for ${onBehalfOf}` : actor);
