// The address of a page is in the fragment, so that the server needs one route for all of them under any prefix.

import { Signal, useSignal } from "./signal";

export type Params = Record<string, string | null | undefined>;

export interface Route {
  path: string;
  params: Record<string, string | undefined>;
}

function current(): Route {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return { path: path || "/", params: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

const route = new Signal(current());
addEventListener("hashchange", () => route.set(current()));

export const useRoute = () => useSignal(route);

function queryString(params: Params): string {
  const given = Object.entries(params).filter((entry): entry is [string, string] => Boolean(entry[1]));
  return given.length ? `?${new URLSearchParams(given).toString()}` : "";
}

export const href = (path: string, params: Params = {}) => `#${path}${queryString(params)}`;

export const jobHref = (id: string) => href(`/jobs/${id}`);

export function go(target: string) {
  location.hash = target;
  route.set(current());
}

/** Go there, and leave no trace of the present address in the history. */
export function redirect(target: string) {
  history.replaceState(null, "", target);
  route.set(current());
}
