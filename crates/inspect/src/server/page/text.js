// Elements and figures. Strings only ever become text nodes, so no name can be markup.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(Infinity).filter((child) => child !== null && child !== false));
  return element;
}

export const html = (tag, classes, ...children) =>
  fill(document.createElement(tag), classes ? { class: classes } : {}, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const legend = (entries, note = null) =>
  html("div", "legend", entries.map(([kind, text]) => html("span", "", html("i", kind), text)),
    note && html("span", "", note));

function scaled(value, step, units) {
  if (value === null || value === undefined) return "–";
  let unit = 0;
  for (; Math.round(value) >= step && unit + 1 < units.length; unit++) value /= step;
  return (value >= 100 ? Math.round(value) : Number(value.toPrecision(3))) + units[unit];
}

export const bytes = (value) => scaled(value, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
export const speed = (value) => scaled(value, 1000, [" B/s", " kB/s", " MB/s", " GB/s", " TB/s"]);
export const number = (value) => scaled(value, 1000, ["", "k", "M", "G"]);
export const count = (value) => value.toLocaleString("en");
export const seconds = (value) => scaled(value && value * 1e6, 1000, [" µs", " ms", " s"]);

export function span(time) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => time >= 2 * size)
    ?? [1, "s"];
  return `${Math.floor(time / size)} ${unit}`;
}

// A name written from right to left would otherwise swallow the figure after it.
export const name = (text) => html("bdi", "name", text);

// The same for each quoted name in a sentence.
export const sentence = (text) =>
  text.split(/("(?:[^"\\]|\\.)*")/).map((part, at) => (at % 2 ? html("bdi", "", part) : part));
