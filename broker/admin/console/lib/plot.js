// Line plots over time.

import { fill, h } from "./dom.js";
import { card, faint, row } from "./layout.js";

/** @param {string} tag @param {Record<string, string>} attributes */
function svg(tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {number} ms */
const clock = (ms) => new Date(ms).toLocaleTimeString("sv-SE");

/**
 * The legend gives the newest values, or those under the pointer.
 * @param {string} title @param {number[]} times @param {number} stepMs
 * @param {Record<string, number[]>} series @param {(value: number) => string} format
 */
export function plot(title, times, stepMs, series, format) {
  if (times.length === 0) return card(title, faint("The first sample comes within 20 seconds."));
  const lines = Object.entries(series);
  const peak = Math.max(...lines.flatMap(([, values]) => values));
  const end = times[times.length - 1];
  const start = Math.min(times[0], end - stepMs);
  const x = (/** @type {number} */ at) => ((times[at] - start) / (end - start)) * 100;
  const picture = svg("svg", {
    viewBox: "0 0 100 100",
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${title} from ${clock(start)} to ${clock(end)}, with a peak of ${format(peak)}`,
  });
  picture.append(svg("path", { class: "grid", d: "M0 0H100M0 50H100" }));
  for (const [index, [, values]] of lines.entries()) {
    // A line breaks where samples are missing. `h0` gives a lone sample a dot.
    const points = values.map(
      (value, at) =>
        `${times[at] - times[at - 1] <= 2 * stepMs ? "L" : "M"}${x(at)} ${100 - (value / (peak || 1)) * 100}h0`,
    );
    picture.append(svg("path", { class: `series-${index}`, d: points.join("") }));
  }
  const legend = row();
  const explain = (at = times.length - 1) =>
    fill(
      legend,
      lines.map(([name, values], index) =>
        h("span", { class: `series-${index}` }, `${name} `, h("strong", {}, format(values[at]))),
      ),
      faint(`at ${clock(times[at])}`),
    );
  picture.addEventListener("pointermove", (event) => {
    const { left, width } = picture.getBoundingClientRect();
    const at = times.findIndex((_, it) => x(it) >= ((event.clientX - left) / width) * 100);
    explain(at < 0 ? undefined : at);
  });
  picture.addEventListener("pointerleave", () => explain());
  const labels = (/** @type {string} */ name, /** @type {string[]} */ texts) =>
    h(
      "div",
      { class: name },
      texts.map((text) => h("span", {}, text)),
    );
  const scale = labels("scale", [peak ? format(peak) : "", format(0)]);
  return card(
    title,
    explain(),
    h("div", { class: "plot" }, scale, picture, labels("times", [clock(start), clock(end)])),
  );
}
