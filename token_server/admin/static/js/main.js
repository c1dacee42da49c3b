// Start the console, show the page that the address names, and keep it current.
//
// A page is a function of `{namespace, params, link, signal, cluster, stored, canWrite, refresh}` that returns
// `{element, update}`. `update` is called once a second, after `cluster` has been read again.

import { get, token } from "./api.js";
import { clusterPage } from "./pages/cluster.js";
import { historyPage } from "./pages/history.js";
import { overviewPage } from "./pages/overview.js";
import { problemsPage } from "./pages/problems.js";
import { rulesPage } from "./pages/rules.js";
import { currentRoute, linkTo, takeLinkedToken } from "./route.js";
import { Shell } from "./shell.js";
import { fill } from "./ui/dom.js";

const POLL_MS = 1000;
const PAGES = {
  overview: { title: "Overview", create: overviewPage },
  rules: { title: "Rules", create: rulesPage },
  history: { title: "History", create: historyPage },
  cluster: { title: "Cluster", create: clusterPage },
  problems: { title: "Problems", create: problemsPage },
};

const shell = new Shell(PAGES, { onSignIn: poll, onSignOut: () => signOut() });
let cluster = null;
let open = null;
let timer;
let newestPoll = 0;

function openPage() {
  open?.leaving.abort();
  const { page: wanted, params } = currentRoute();
  const name = Object.hasOwn(PAGES, wanted) ? wanted : "overview";
  const namespace = params.ns ?? cluster.defaultNamespace;
  const leaving = new AbortController();
  const page = PAGES[name].create({
    namespace,
    params,
    signal: leaving.signal,
    link: (target, extra) => linkTo(target, { ns: params.ns, ...extra }),
    refresh: poll,
    get cluster() {
      return cluster;
    },
    get stored() {
      return cluster.namespaces.find((each) => each.name === namespace) ?? { version: 0, rules: 0 };
    },
    get canWrite() {
      return cluster.role === "admin";
    },
  });
  open = { name, namespace, params, leaving, page };
  document.title = `${PAGES[name].title} · ${namespace} · token-server`;
  fill(shell.main, page.element);
}

function signOut(reason) {
  token.forget();
  open?.leaving.abort();
  cluster = open = null;
  newestPoll++;
  shell.askForToken(reason);
}

async function poll() {
  clearTimeout(timer);
  if (!token.get()) return signOut();
  const mine = ++newestPoll;
  try {
    const answer = await get("cluster");
    if (mine !== newestPoll) return;
    cluster = answer;
    if (!open) openPage();
    shell.show(cluster, open);
    await open.page.update();
    shell.showFailure(null);
  } catch (error) {
    if (mine !== newestPoll) return;
    if (error.status === 401) return signOut("The server does not know that token.");
    if (error.status === undefined) reportError(error);
    shell.showFailure(error);
  }
  if (mine === newestPoll && !document.hidden) timer = setTimeout(poll, POLL_MS);
}

addEventListener("hashchange", () => {
  takeLinkedToken();
  if (cluster) {
    openPage();
    shell.show(cluster, open);
    scrollTo(0, 0);
  }
  poll();
});
document.addEventListener("visibilitychange", () => !document.hidden && token.get() && poll());
takeLinkedToken();
poll();
