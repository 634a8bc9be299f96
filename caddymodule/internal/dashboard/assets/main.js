// Signs in, polls the admin API and hands the answers to the panels.

import { get, signIn } from "./api.js";
import { showBans } from "./bans.js";
import { showChart } from "./chart.js";
import { showTop, topLimit } from "./clients.js";
import { noteAnswer, noteAsking, showFailure, showSignedOut } from "./connection.js";
import { byId } from "./dom.js";
import { showEditor } from "./editor.js";
import { refreshExplanation } from "./explain.js";
import { showHealth } from "./health.js";
import { arrive, showJumps } from "./navigation.js";
import { showOverrides } from "./overrides.js";
import { selectedName } from "./parts.js";
import { listQuery, showPolicies } from "./policies.js";
import { showSummary } from "./summary.js";
import { showUsage } from "./usage.js";

const pollInterval = 2000;
const longestPause = 10000;

let latest, timer, signInError;
// Only the latest poll may draw: an earlier one may be about another policy.
let polls = 0;

// A reload may have removed the selected policy.
const unlessMissing = (error) => (error.status === 404 ? {} : Promise.reject(error));

// The server searches and sorts, so the answers are as small for thousands of
// policies as for fifty. Caddy logs each request, so none is made in vain.
async function load(name) {
  const query = listQuery();
  const [status, own, { clients = [], crawlers }] = await Promise.all([
    get("status", { ...query, history: !name && "total" }),
    name && get("status", { policy: name, history: "total" }).catch(unlessMissing),
    get("top", { policy: name, limit: topLimit() }).catch(unlessMissing),
  ]);
  const { overrides } = status.overrides.count > 0 ? await get("overrides") : { overrides: [] };
  return { name, query, status, overrides, clients, crawlers, policy: own?.policies?.[0], history: (own ?? status).history ?? [] };
}

async function poll() {
  clearTimeout(timer);
  const [mine, started] = [++polls, performance.now()];
  noteAsking();
  const outcome = await load(selectedName()).catch((error) => ({ error }));
  if (mine !== polls) return;
  if (outcome.error?.status === 401) return showSignedOut(signInError);
  // A busy server is asked less often. After a failure nothing is known of its load.
  const pause = outcome.error ? pollInterval : Math.min(Math.max(pollInterval, 3 * (performance.now() - started)), longestPause);
  timer = setTimeout(() => document.hidden || poll(), pause);
  if (outcome.error) return showFailure(outcome.error);
  noteAnswer(outcome.status, pause);
  latest = outcome;
  show(outcome);
  refreshExplanation();
}

// `clients` and `history` are undefined while they load.
function show({ name, query, status, overrides, clients, crawlers, policy, history }) {
  const since = policy?.since ?? status.totals.since;
  showPolicies(status, query, name);
  showSummary(status, name, policy, !history);
  showChart(history, since);
  showTop(clients, crawlers, name, status.time);
  showBans(status, name, policy);
  showUsage(policy);
  showEditor(policy, overrides);
  showOverrides(overrides, status, name);
  showHealth(status);
  showJumps();
}

async function navigate() {
  signInError = await signIn().catch((error) => error);
  const name = selectedName();
  if (latest) {
    // What the list knows of the policy is shown while the rest loads.
    show({ ...latest, name, policy: latest.status.policies.find((policy) => policy.name === name), clients: undefined, history: undefined });
    arrive(byId("summary"));
  }
  poll();
}

addEventListener("hashchange", navigate);
addEventListener("guard-changed", poll);
addEventListener("guard-refresh", poll);
document.addEventListener("visibilitychange", () => document.hidden || poll());
navigate();
