// Asks the node for the cluster's state once a second, and shows it.

import { latency, links, throughput } from "./drawings.js";
import { bytes, count, html, legend, number, seconds, span, speed } from "./text.js";

const FINDINGS_SHOWN = 6;
const ROWS_SHOWN = 200;

// A part that has not changed keeps its selection and its tooltip.
function show(id, ...children) {
  const [part, fresh] = [document.getElementById(id), html("div", "", children)];
  if (fresh.innerHTML !== part.innerHTML) part.replaceChildren(...fresh.childNodes);
}

const cell = (...children) => html("td", "", children);
const figure = (text) => html("td", "number", text);
const name = (text) => Object.assign(html("span", "name", text), { title: text });
const wide = (columns, ...children) => Object.assign(cell(children), { colSpan: columns });
const more = (rest, what) => rest > 0 && html("p", "note", `and ${count(rest)} more ${what}`);

// A title that starts with # heads a column of figures.
function table(titles, rows) {
  const heading = (title) => html("th", title[0] === "#" ? "number" : "", title.replace("#", ""));
  return html("table", "", html("tr", "", titles.map(heading)), rows);
}

function bar(parts, whole) {
  return html("div", "bar", Object.entries(parts).map(([kind, size]) => {
    const part = html("span", kind);
    part.style.width = `${(100 * size) / Math.max(whole, 1)}%`;
    return part;
  }));
}

function waiting(waiters, columns) {
  if (!waiters.length) return null;
  const [{ waited_seconds: waited, wanted, lacking }] = waiters;
  const fields = Object.entries(lacking).map(([field, rows]) => `${count(rows)} without “${field}”`);
  const text = [`${waiters.length} waiting ${span(waited)} for ${count(wanted)} rows`, ...fields];
  return html("tr", "continued", wide(2), wide(columns - 2, html("span", "tinted stalled", text.join(", "))));
}

function partitions(live) {
  if (!live.partitions.length) return html("p", "note", "Nothing has been put.");
  const titles = ["partition", "#rows", "task", "progress", "#consumed", "#leased", "#ready"];
  const rows = live.partitions.map((partition) => {
    const facts = [bytes(partition.bytes), partition.sealed && "sealed", partition.cache && "cache"];
    const lead = [cell(name(partition.name)), figure(count(partition.rows))];
    const tasks = partition.tasks.map(({ name: task, consumed, leased, ready }) => [
      html("tr", "continued", wide(2), cell(name(task)),
        cell(bar({ consumed, leased, ready }, partition.rows)),
        [consumed, leased, ready].map((rows) => figure(count(rows)))),
      waiting(partition.waiters.filter((waiter) => waiter.task === task), titles.length),
    ]);
    const others = partition.waiters.filter((waiter) => !partition.tasks.some((task) => task.name === waiter.task));
    return [
      html("tr", "", lead, wide(5, html("small", "", facts.filter(Boolean).join(", ")))),
      tasks,
      waiting(others, titles.length),
    ];
  });
  const kinds = ["consumed", "leased", "ready"].map((kind) => [kind, kind]);
  return [
    table(titles, rows),
    more(live.partition_count - live.partitions.length, "partitions"),
    legend([...kinds, ["pending", "not ready"]]),
  ];
}

function reasons(actors) {
  const rows = actors.flatMap((actor) => (actor.links ?? []).map((link) => [actor, link]));
  const row = ([actor, link]) => html("tr", "", cell(name(actor.name)), cell(name(link.to)),
    cell(html("b", `tinted ${link.transport ?? "down"}`, link.transport ?? "down")),
    figure(bytes(link.bytes)), cell(link.reason));
  return [
    table(["from", "to", "transport", "#moved", "why"], rows.slice(0, ROWS_SHOWN).map(row)),
    more(rows.length - ROWS_SHOWN, "links"),
  ];
}

function actorRow(actor, place) {
  const lead = [cell(html("i", actor.state), name(actor.name)), cell(place)];
  if (actor.problem) {
    return html("tr", "", lead, wide(6, html("span", `tinted ${actor.state}`, actor.problem)));
  }
  const { rate, memory } = actor;
  const figures = [span(actor.uptime_seconds), count(actor.mailbox_depth), number(rate?.calls),
    number(rate?.errors), seconds(rate?.latency.p99_seconds), speed(rate?.bytes)];
  if (!memory) return html("tr", "", lead, figures.map(figure));
  const { used_bytes: used, pinned_bytes: pinned, capacity_bytes: capacity } = memory;
  const text = `${bytes(used)} of ${bytes(capacity)} used, ${bytes(pinned)} pinned`;
  return [
    html("tr", "", lead, figures.map(figure)),
    html("tr", "continued", cell(), wide(3, bar({ pinned, used: Math.max(0, used - pinned) }, capacity)),
      wide(4, html("small", "", text))),
  ];
}

function card(title, second, actors, place) {
  const titles = ["actor", second, "#uptime", "#mailbox", "#calls/s", "#errors/s", "#p99", "#payload"];
  return html("section", "", html("h2", "", title),
    table(titles, actors.slice(0, ROWS_SHOWN).map((actor) => actorRow(actor, place(actor)))),
    more(actors.length - ROWS_SHOWN, "actors"));
}

function nodes(live, clients) {
  const byName = new Map(live.actors.map((actor) => [actor.name, actor]));
  const node = (node) => card(
    [html("i", node.state), `Node ${node.name}`, html("small", "", node.address)],
    "kind", node.actors.map((name) => byName.get(name)), (actor) => actor.kind);
  return [
    live.nodes.map(node),
    clients.length > 0 && card("In users’ processes", "process", clients, (actor) => name(actor.node)),
  ];
}

function totals(live) {
  const { put, get } = live.history.at(-1) ?? {};
  const memory = `${bytes(live.memory.used_bytes)} of ${bytes(live.memory.capacity_bytes)}`;
  const up = live.actors.filter((actor) => !actor.problem).length;
  return Object.entries({
    put: speed(put), get: speed(get), memory, rows: count(live.rows),
    "actors up": `${up} of ${live.actors.length}`,
  }).map(([what, text]) => html("div", "", html("small", "", what), html("b", "", text)));
}

function render(live) {
  const findings = live.failure ? [{ severity: "down", text: live.failure }] : live.findings;
  const state = findings[0]?.severity ?? "healthy";
  document.body.classList.toggle("old", Boolean(live.failure));
  document.title = `${live.cluster ?? "tensorferry"}: ${state}`;
  show("title", html("span", "", live.cluster ?? ""), html("span", `pill ${state}`, state));
  show("findings",
    findings.slice(0, FINDINGS_SHOWN).map(({ severity, text }) => html("li", severity, html("b", "", severity), text)),
    findings.length > FINDINGS_SHOWN && html("li", "", `and ${findings.length - FINDINGS_SHOWN} more`));
  if (!live.actors) return;
  const clients = live.clients.filter((actor) => Object.keys(actor.messages).length);
  show("totals", totals(live));
  show("throughput", throughput(live));
  show("latency", latency(live));
  show("partitions", partitions(live));
  show("links", links([...live.actors, ...clients]));
  show("reasons", reasons([...live.actors, ...clients]));
  show("nodes", nodes(live, clients));
}

async function ask() {
  try {
    // `fetch` refuses an address that holds a password, as the page's own may.
    const reply = await fetch(new URL("live.json", location.origin + location.pathname));
    return reply.ok ? await reply.json() : { failure: `this node says: ${await reply.text()}` };
  } catch {
    return { failure: "this node does not answer" };
  }
}

async function follow() {
  const live = await ask();
  setTimeout(follow, 1000);
  render(live);
}

follow();
