/** The server's words, with the command among them as code. */
export function Advice({ text }: { text: string }) {
  return text
    .split(/`((?:python manage\.py )?treadle .*)`/)
    .map((part, n) => (n % 2 ? <code key={n}>{part}</code> : part));
}
