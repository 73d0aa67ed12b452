// JavaScript rounds integers of over 53 bits, such as many ids. These keep their digits where the browser can.

const exact = JSON as { rawJSON?: (text: string) => unknown };

function keepDigits(_key: string, value: unknown, context?: { source?: string }) {
  const rounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  return rounded && context?.source && exact.rawJSON ? exact.rawJSON(context.source) : value;
}

export const parse = (text: string): unknown => JSON.parse(text, keepDigits);

export const pretty = (value: unknown) => JSON.stringify(value, null, 2);
