// Calls to the management API, and the token that they carry.

const READ_TIMEOUT_MS = 15_000;

class ApiError extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, { error, faults = [], version }) {
    super(error);
    Object.assign(this, { status, faults, version });
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text.trim()),
  forget: () => sessionStorage.removeItem("token"),
};

export const queryOf = (values) =>
  new URLSearchParams(Object.entries(values).filter(([, value]) => (value ?? "") !== ""));

function credentials() {
  try {
    return new Headers({ Authorization: `Bearer ${token.get()}` });
  } catch {
    throw new ApiError(401, { error: "That cannot be a token." });
  }
}

/** `json` is sent as JSON and `raw` as it is. `version` is the one that a write expects to replace. */
export async function send(method, path, { query = {}, json, raw, version } = {}) {
  const headers = credentials();
  if (json) headers.set("Content-Type", "application/json");
  if (version !== undefined) headers.set("If-Match", `"${version}"`);
  const response = await fetch(`v1/${path}?${queryOf(query)}`, {
    method,
    headers,
    body: json ? JSON.stringify(json) : raw,
    cache: "no-store",
    signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MS) : null,
  }).catch(() => {
    throw new ApiError(0, { error: "The token server did not answer." });
  });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new ApiError(response.status, { error: `The server answered ${response.status}.`, ...problem });
}

export const call = async (...request) => (await send(...request)).json();
export const get = (path, query) => call("GET", path, { query });
export const within = (namespace, path) => `namespaces/${encodeURIComponent(namespace)}/${path}`;

/** Wrap `load` so that `show` hears only its newest call, however the answers are ordered. */
export function newestOnly(load, show) {
  let newest = 0;
  return async () => {
    const mine = ++newest;
    const result = await load();
    if (mine === newest) show(result);
  };
}
