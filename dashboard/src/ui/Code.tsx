import { Check, Copy } from "lucide-react";
import { type ReactNode, useState } from "react";
import { pretty } from "../lib/json";
import "./Code.css";

const TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;
const MOST_COLORED = 30_000;

/** It can scroll, so the keyboard must be able to reach it. */
export function Code({ children }: { children: ReactNode }) {
  return (
    <pre className="code" tabIndex={0}>
      {children}
    </pre>
  );
}

export function Json({ value }: { value: unknown }) {
  const text = pretty(value);
  return <Code>{text.length > MOST_COLORED ? text : text.split(TOKEN).map(colored)}</Code>;
}

function colored(part: string, index: number) {
  if (index % 2 === 0) return part;
  const kind = part.endsWith(":") ? "json-key" : part.startsWith('"') ? "json-text" : "json-constant";
  return (
    <span key={index} className={kind}>
      {part}
    </span>
  );
}

export function CopyButton({ what, text }: { what: string; text: string }) {
  const [copied, setCopied] = useState(false);
  // Browsers offer the clipboard only over HTTPS and on loopback.
  if (!isSecureContext) return null;
  return (
    <button
      className="plain"
      aria-label={copied ? "Copied" : `Copy ${what}`}
      title={`Copy ${what}`}
      onClick={() => void navigator.clipboard.writeText(text).then(() => setCopied(true))}
      onBlur={() => setCopied(false)}
    >
      {copied ? <Check /> : <Copy />}
    </button>
  );
}
