// How the value of a limit key is named in a request. The server compares values as JSON text without the outer quotes.

import type { Limit } from "../../api/models";
import { parseExactly } from "../../lib/json";

function parsed(json: string): unknown {
  try {
    return parseExactly(json);
  } catch {
    return undefined;
  }
}

/** Null goes as text, because it would mean the whole limit. So does a fraction, whose digits a float could change. */
function exactValue(json: string): unknown {
  return /^(null|-?\d+[.eE][\d.eE+-]+)$/.test(json) ? json : parsed(json);
}

/**
 * What to send for a key's `value`, or undefined if no request can name it. The server cuts a long value short. What is
 * left can be sent as text, unless it has a quote or half an escape, which the server would escape again.
 */
export function listedValue(json: string): unknown {
  return exactValue(json) ?? parsed(`"${json.replace(/^"/, "")}"`);
}

/** Text needs no quotes, and anything else is written as JSON. */
export const typedValue = (text: string): unknown => exactValue(text) ?? text;

export const pathsOf = ({ by }: Limit) => by?.split(",") ?? [];

/** The server would accept any value, but one of another shape could never match a key. */
export function valueFault(limit: Limit, text: string): string {
  const { length } = pathsOf(limit);
  const value = typedValue(text);
  if (!text) return "Enter a value.";
  if (length === 1 || (Array.isArray(value) && value.length === length)) return "";
  return `Write a JSON list of ${length} values.`;
}
