import { parse } from "../lib/json";
import { key } from "./key";

export class ApiError extends Error {
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

export const hasStatus = (error: unknown, status: number) => error instanceof ApiError && error.status === status;

/** Paths are relative to the page, and so to whatever prefix it is mounted under. */
export async function send(path: string, init: RequestInit = {}): Promise<Response> {
  const headers = new Headers(init.headers);
  const secret = key.get();
  if (secret) headers.set("Authorization", `Bearer ${encodeURI(secret)}`);
  const response = await fetch(path, { ...init, headers }).catch(() => {
    throw new ApiError(0, "The server does not answer. Check that it is running.");
  });
  if (response.ok) return response;
  // A proxy in between answers with a page of its own.
  const { detail } = (await response.json().catch(() => ({}))) as { detail?: unknown };
  throw new ApiError(response.status, typeof detail === "string" ? detail : `The server answered ${response.status}.`);
}

export async function get<T>(path: string): Promise<T> {
  return parse(await (await send(path)).text()) as T;
}

export async function post<T>(path: string, body: unknown): Promise<T> {
  const headers = { "Content-Type": "application/json" };
  const response = await send(path, { method: "POST", headers, body: JSON.stringify(body) });
  return parse((await response.text()) || "null") as T;
}
