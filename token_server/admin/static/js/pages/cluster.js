// The nodes, the Java clients connected to them, and the sources that they follow.

import { ago, duration, number, plural } from "../format.js";
import { h, refresh } from "../ui/dom.js";
import { badge, card, empty, heading, name, table } from "../ui/parts.js";

const MODES = { global: ["good", "Global"], fallback: ["warn", "Fallback"], standalone: ["plain", "Standalone"] };
const MAX_ROWS = 500;
const MAX_VERSIONS = 4;

const nodeName = (node) => `${node.host} · pid ${node.pid}`;

function listed(columns, rows) {
  return [table(columns, rows.slice(0, MAX_ROWS)),
    rows.length > MAX_ROWS && h("footer", `The first ${MAX_ROWS} of ${number(rows.length)}.`)];
}

function nodesCard({ nodes, namespaces, time }, shown) {
  const newest = new Map(namespaces.map((each) => [each.name, each.version]));
  function versions(node) {
    const isBehind = ([namespace, version]) => version < newest.get(namespace);
    const rank = (held) => 2 * isBehind(held) + (held[0] === shown);
    const held = Object.entries(node.versions).sort((one, other) => rank(other) - rank(one));
    return h("div.row", held.slice(0, MAX_VERSIONS).map((each) => isBehind(each)
      ? badge("warn", `${each[0]} v${each[1]}, behind v${newest.get(each[0])}`)
      : badge("plain", `${each[0]} v${each[1]}`)),
    held.length > MAX_VERSIONS && h("span.muted", `and ${number(held.length - MAX_VERSIONS)} more`),
    node.ownRules > 0 && h("span.muted", plural(node.ownRules, "own rule")));
  }
  return card("Nodes", listed([
    ["Node", "lead", (node) => [name(nodeName(node)),
      h("small", node.kind === "server" ? `Server on ${node.address}` : "Embedded",
        node.self && ", serving this page")]],
    ["Mode", "tight", (node) => badge(...MODES[node.mode])],
    ["Rule version", "text", versions],
    ["Connections", "figure", (node) => node.kind === "server" && number(node.connections)],
    ["Up for", "figure", (node) => duration(Math.max(0, time - node.started))],
    ["Release", "figure", (node) => node.release],
  ], nodes));
}

function clientsCard(clients, nodeOf) {
  return card("Java clients", clients.length ? listed([
    ["Address", "lead", (client) => name(client.address)],
    ["Namespace", "fact", (client) => client.namespace ?? h("span.muted", "not announced")],
    ["Server", "fact", nodeOf],
    ["Connections", "figure", (client) => number(client.connections)],
  ], clients) : empty(null,
    "No Sentinel client is connected. Point one at a server's token port, and it appears here."));
}

function sourcesCard(sources, nodeOf) {
  const role = (source) => (source.export ? "Export" : source.writable ? "Read and written" : "Read-only");
  return card("Sources", sources.length ? listed([
    ["Source", "lead", (source) => [name(source.name), h("small", [role(source), ...source.kinds].join(" · "))]],
    ["Health", "prose", (source) =>
      [source.ok ? badge("good", "Healthy") : badge("bad", "Failing"), source.error && h("small", source.error)]],
    ["Namespace", "fact", (source) => source.namespace],
    ["Node", "fact", nodeOf],
    ["Last read", "figure", (source) => !source.export && (source.lastRead ? ago(source.lastRead) : "never")],
  ], sources) : empty(null, ["No source is followed. Start a server with ", h("code", "--rules"),
    " to follow a file, a database or a configuration centre."]));
}

function summary({ redis, nodes }) {
  if (!redis) return "One node with no Redis, counting in its own memory";
  return `${plural(nodes.length, "node")} ${redis.reachable ? "sharing" : "cut off from"} ${redis.name}`;
}

export function clusterPage(page) {
  const element = h("div.stack");
  function update() {
    const { cluster } = page;
    const names = new Map(cluster.nodes.map((node) => [node.id, nodeName(node)]));
    const nodeOf = ({ node }) => names.get(node) ?? node;
    refresh(element, heading("Cluster", summary(cluster)), nodesCard(cluster, page.namespace),
      clientsCard(cluster.clients, nodeOf), sourcesCard(cluster.sources, nodeOf));
  }
  return { element, update };
}
