// Where the reader is. It is all in the address, so any view can be linked to.

import { queryOf, token } from "./api.js";

export function currentRoute() {
  const [page, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  return { page, params: Object.fromEntries(new URLSearchParams(query)) };
}

export const linkTo = (page, params) => `#/${page}?${queryOf(params)}`.replace(/\?$/, "");

/** Record a filter in the address, without loading the page again. */
export function remember(params) {
  const route = currentRoute();
  history.replaceState(null, "", linkTo(route.page, { ...route.params, ...params }));
}

/** The banner's link ends in #token=…, which must not stay in the address bar. */
export function takeLinkedToken() {
  if (!location.hash.startsWith("#token=")) return;
  token.set(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token"));
  history.replaceState(null, "", "#/");
}
