// Calls the dashboard's server, which relays /guard/ to Caddy's admin API.

// Unlike a cookie, localStorage is not shared with other ports of this host.
const sessionKey = "caddy-guard-session";
const patience = 20000;

// The status is 0 when the dashboard's own server does not answer.
class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

async function call(method, path, { body, credential = localStorage.getItem(sessionKey) } = {}) {
  let response, text;
  try {
    const headers = { Authorization: `Bearer ${credential}` };
    response = await fetch(path, { method, headers, body: body && JSON.stringify(body), signal: AbortSignal.timeout(patience) });
    text = await response.text();
  } catch (error) {
    if (error.name === "TimeoutError") throw new ApiError(504, `there was no answer within ${patience / 1000} seconds`);
    throw new ApiError(0, "the dashboard command has stopped");
  }
  let answer;
  try {
    answer = JSON.parse(text || "{}");
  } catch {
    throw new ApiError(502, "the admin address does not answer as a Caddy with caddy-guard would");
  }
  if (!response.ok) throw new ApiError(response.status, answer.error ?? response.statusText);
  return answer;
}

const withQuery = (route, query) => `/guard/${route}?${new URLSearchParams(Object.entries(query).filter(([, value]) => value))}`;

export const get = (route, query = {}) => call("GET", withQuery(route, query));

export const post = (route, body) => call("POST", `/guard/${route}`, { body });

export const remove = (route, query) => call("DELETE", withQuery(route, query));

// Trades the token in the address, if there is one, for a session.
export async function signIn() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (!token) return;
  history.replaceState(null, "", "/");
  const { session } = await call("POST", "/session", { credential: encodeURIComponent(token) });
  localStorage.setItem(sessionKey, session);
}
