// Asks the node for the cluster's state once a second, and shows it.

import { latency, links, throughput } from "./drawings.js";
import { show } from "./patch.js";
import * as tables from "./tables.js";
import { bytes, count, html, name, sentence, span, speed } from "./text.js";

const FINDINGS_SHOWN = 6;
// An answer takes three seconds while another node is silent.
const STALE_SECONDS = 4;
const PATIENCE_SECONDS = 10;

const part = (id) => document.getElementById(id);
const now = () => performance.now() / 1000;
// The last figures, when they were current, and why there are no newer ones.
const state = { live: null, currentAt: now(), failure: null, page: 0, asked: 0 };

function totals(live) {
  const { put, get } = live.history.at(-1) ?? {};
  const use = (store) => `${bytes(store.used_bytes)} of ${bytes(store.capacity_bytes)}`;
  const up = live.actors.filter((actor) => !actor.problem).length;
  return Object.entries({
    put: speed(put), get: speed(get), memory: use(live.memory), ...(live.disk && { disk: use(live.disk) }),
    rows: count(live.rows),
    "actors up": `${up} of ${live.actors.length}`,
  }).map(([what, text]) => html("div", "", html("small", "", what), html("b", "", text)));
}

// It runs by the clock too, since a node that is stopped gives no answer at all.
function showState() {
  const { live, failure } = state;
  const age = now() - state.currentAt;
  const isStale = Boolean(failure) || age > STALE_SECONDS;
  const word = isStale ? "stale" : live ? (live.findings[0]?.severity ?? "healthy") : "loading";
  const down = isStale ? [] : (live?.nodes.filter((node) => node.state === "down") ?? []);
  document.body.classList.toggle("old", isStale);
  document.title = `${live?.cluster ?? "tensorferry"}: ${word}`;
  show("title", name(live?.cluster ?? ""), html("span", `pill ${word}`, word),
    down.slice(0, 8).map((node) => html("span", "pill down", "node ", name(node.name), " is down")));
  part("stale").hidden = !isStale;
  const cause = failure ?? "this node does not answer";
  part("stale").textContent = live ? `These figures are stale, ${span(age)} old: ${cause}` : cause;
}

function showFindings(findings) {
  const item = ({ severity, text }) => html("li", severity, html("b", "", severity), sentence(text));
  const rest = findings.slice(FINDINGS_SHOWN);
  show("findings", findings.slice(0, FINDINGS_SHOWN).map(item));
  part("more").hidden = !rest.length;
  show("more-count", `and ${count(rest.length)} more`);
  show("more-findings", rest.map(item));
}

function showPaging({ page, pages, found }, all) {
  state.page = page;
  show("place", `${count(found)} of ${count(all)}, page ${page + 1} of ${pages}`);
  part("previous").disabled = page === 0;
  part("next").disabled = page + 1 === pages;
}

function render(live) {
  const clients = live.clients.filter((actor) => Object.keys(actor.messages).length);
  const width = (id) => part(id).clientWidth;
  showFindings(live.findings);
  showPaging(live.paging, live.partition_count);
  show("totals", totals(live));
  show("throughput", throughput(live, width("throughput")));
  show("latency", latency(live, width("latency")));
  show("partitions", tables.partitions(live));
  show("links", links([...live.actors, ...clients], width("links")));
  show("speeds", tables.links([...live.actors, ...clients]));
  show("tasks", tables.tasks(live));
  show("events", tables.events(live));
  show("nodes", tables.nodes(live, clients));
}

async function ask() {
  // `fetch` refuses an address that holds a password, as the page's own may.
  const address = new URL("live.json", location.origin + location.pathname);
  address.search = new URLSearchParams({ filter: part("filter").value, page: state.page });
  try {
    const reply = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_SECONDS * 1000) });
    return reply.ok ? await reply.json() : { failure: `this node says: ${await reply.text()}` };
  } catch {
    return { failure: "this node does not answer" };
  }
}

async function refresh() {
  const number = ++state.asked;
  const live = await ask();
  // The reader has since asked for another page.
  if (number !== state.asked) return;
  state.failure = live.failure;
  if (live.actors) {
    Object.assign(state, { live, currentAt: now() - (live.failure ? live.age_seconds : 0) });
    render(live);
  }
  showState();
}

async function follow() {
  const began = now();
  try {
    await refresh();
  } finally {
    setTimeout(follow, Math.max(0, 1 - (now() - began)) * 1000);
  }
}

function turnTo(page) {
  state.page = Math.max(0, page);
  refresh();
}

part("filter").addEventListener("input", () => turnTo(0));
part("previous").addEventListener("click", () => turnTo(state.page - 1));
part("next").addEventListener("click", () => turnTo(state.page + 1));
setInterval(showState, 250);
follow();
