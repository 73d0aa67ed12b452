// A task's parameters as the fields of a form, and back.

import type { Schema } from "../../api/models";
import { parse } from "../../lib/json";

export interface Parameter {
  name: string;
  /** How its text is read. "loose" is JSON if it can be, and else text. */
  kind: "text" | "number" | "choice" | "json" | "loose";
  /** As JSON. */
  choices: string[];
  required: boolean;
  hint: string;
  placeholder?: string;
}

export type Texts = Record<string, string | undefined>;

const KINDS: Record<string, Parameter["kind"] | undefined> = {
  string: "text",
  integer: "number",
  number: "number",
  array: "json",
  object: "json",
};

export function parametersOf(root: Schema): Parameter[] {
  return Object.entries(root.properties ?? {}).map(([name, schema]) => {
    const options = (schema.anyOf ?? [schema])
      .map((each) => resolved(each, root))
      .filter(({ type }) => type !== "null");
    const only = options.length === 1 ? options[0] : undefined;
    const choices = (only?.type === "boolean" ? [true, false] : (only?.enum ?? [])).map((each) => JSON.stringify(each));
    const kind = choices.length ? "choice" : (KINDS[only?.type ?? ""] ?? "loose");
    const required = root.required?.includes(name) ?? false;
    const type = options.map((each) => each.format ?? each.type ?? "any value").join(" or ");
    const hint = [kind === "json" ? `JSON ${type}` : type, required ? "required" : "optional", schema.description];
    const placeholder = "default" in schema ? `Default: ${JSON.stringify(schema.default)}` : undefined;
    return { name, kind, choices, required, placeholder, hint: hint.filter(Boolean).join(" · ") };
  });
}

function resolved(schema: Schema, root: Schema): Schema {
  return (schema.$ref ? root.$defs?.[schema.$ref.replace("#/$defs/", "")] : undefined) ?? schema;
}

/** An empty field is left out, so that the parameter's default applies. The server checks the values. */
export function payloadOf(parameters: Parameter[], texts: Texts): Record<string, unknown> {
  return Object.fromEntries(
    parameters.flatMap(({ name, kind }) => {
      const text = kind === "json" ? texts[name]?.trim() : texts[name];
      return text ? [[name, valueOf(kind, text)]] : [];
    }),
  );
}

function valueOf(kind: Parameter["kind"], text: string): unknown {
  if (kind === "text") return text;
  try {
    return parse(text);
  } catch {
    return kind === "number" ? Number(text) : text; // The field takes .5 and 007, which JSON does not.
  }
}

export function jsonFault(text: string): string {
  try {
    if (text.trim()) parse(text);
    return "";
  } catch (error) {
    return `This is not JSON: ${(error as Error).message}`;
  }
}
