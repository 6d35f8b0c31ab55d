// The charts and the map of links. Each is drawn at its real width, so that its text keeps its size.

import { html, legend, seconds, span, speed, svg } from "./text.js";

const ACTORS_IN_A_COLUMN = 12;

// `height` maps a value to 0..1. A line is [classes, the value at a point].
function chart(live, width, ticks, show, height, lines) {
  const [left, right, top, bottom] = [66, width - 6, 8, 132];
  const oldest = live.history[0]?.age ?? 0;
  const range = [20, 60, 120, 240].find((range) => range >= oldest) ?? live.history_seconds;
  const x = (age) => (right - (age / range) * (right - left)).toFixed(1);
  const y = (value) => bottom - height(value) * (bottom - top);
  const path = ([classes, valueAt]) => {
    let [steps, last] = ["", Infinity];
    for (const point of live.history) {
      const value = valueAt(point);
      if (value === undefined) continue;
      // Clients report on a beat of their own, so a short gap is no pause.
      steps += `${last - point.age > 7 ? "M" : "L"}${x(point.age)} ${y(value).toFixed(1)}h0`;
      last = point.age;
    }
    return svg("path", { class: classes, d: steps });
  };
  return svg("svg", { viewBox: `0 0 ${width} 152`, role: "img" },
    ticks.map((tick) => [
      svg("line", { x1: left, x2: right, y1: y(tick), y2: y(tick) }),
      svg("text", { x: left - 6, y: y(tick) + 4, "text-anchor": "end" }, show(tick)),
    ]),
    [[range, "start"], [range / 2, "middle"], [0, "end"]].map(([age, anchor]) =>
      svg("text", { x: x(age), y: 148, "text-anchor": anchor }, age ? `${span(age)} ago` : "now")),
    lines.map(path));
}

export function throughput(live, width) {
  const peak = Math.max(1000, ...live.history.flatMap((point) => [point.put, point.get]));
  const decade = 10 ** Math.floor(Math.log10(peak));
  const most = decade * [1, 2, 4, 6, 8, 10].find((factor) => decade * factor >= peak);
  const lines = ["put", "get"].map((call) => [call, (point) => point[call]]);
  return [
    chart(live, width, [0, most / 2, most], speed, (value) => value / most, lines),
    legend([["put", "into the units"], ["get", "out of the units"]]),
  ];
}

export function latency(live, width) {
  const times = live.history.flatMap((point) => Object.values(point.latency).flatMap((at) => at ?? []));
  const powers = (times.length ? times : [1e-4, 1e-2]).map(Math.log10);
  const low = Math.floor(Math.min(...powers));
  const high = Math.max(low + 1, Math.ceil(Math.max(...powers)));
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step));
  const lines = ["put", "get", "take"].flatMap((call) => [
    [call, (point) => point.latency[call]?.[0]],
    [`${call} tail`, (point) => point.latency[call]?.[1]],
  ]);
  return [
    chart(live, width, ticks, seconds, (value) => (Math.log10(value) - low) / (high - low), lines),
    legend([["put", "put"], ["get", "get"], ["take", "take, with its wait"]], "solid p50, dashed p99"),
  ];
}

// Writers on the left, units in the middle and readers on the right.
export function links(actors, whole) {
  const [width, height, pitch] = [Math.min(170, Math.floor(whole * 0.29)), 34, 42];
  const drawn = actors.filter((actor) => actor.kind === "storage" || actor.links?.length);
  const columns = ["writer", "storage", "reader"].map((kind) =>
    drawn.filter((actor) => actor.kind === kind).slice(0, ACTORS_IN_A_COLUMN));
  const rows = Math.max(1, ...columns.map((column) => column.length));
  const places = new Map(columns.flatMap((column, across) => column.map((actor, down) => [actor, {
    x: 1 + (across * (whole - 2 - width)) / 2,
    y: 4 + (down + (rows - column.length) / 2) * pitch,
  }])));
  const half = Math.floor((width - 16) / 14);
  const short = (text) => (text.length > 2 * half + 1 ? `${text.slice(0, half)}…${text.slice(-half)}` : text);
  const box = ([actor, { x, y }]) => svg("g", {},
    svg("title", {}, `${actor.name} on ${actor.node}`),
    svg("rect", { x, y, width, height, rx: 5, class: actor.state === "up" ? "" : actor.state }),
    svg("text", { x: x + 8, y: y + 15, class: "label" }, short(actor.name)),
    svg("text", { x: x + 8, y: y + 28 }, short(actor.node)));
  const curves = ([actor, place]) => (actor.links ?? []).map((link) => {
    const unit = places.get(columns[1].find((unit) => unit.name === link.to));
    if (!unit) return null;
    const [from, to] = actor.kind === "writer" ? [place, unit] : [unit, place];
    const [x1, y1, x2, y2] = [from.x + width, from.y + height / 2, to.x, to.y + height / 2];
    const d = `M${x1} ${y1}C${(x1 + x2) / 2} ${y1} ${(x1 + x2) / 2} ${y2} ${x2} ${y2}`;
    return svg("path", { class: `link ${link.transport ?? "down"}`, d }, svg("title", {}, link.reason));
  });
  const hidden = drawn.length - places.size;
  return [
    svg("svg", { viewBox: `0 0 ${whole} ${rows * pitch + 2}`, role: "img" },
      [...places].map(curves), [...places].map(box)),
    legend(["shm", "zmq", "rdma", "down"].map((kind) => [kind, kind]), "writers → units → readers"),
    hidden > 0 && html("p", "note", `${hidden} more actors are not drawn.`),
  ];
}
