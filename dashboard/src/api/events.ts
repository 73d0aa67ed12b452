import { send } from "./client";

const SILENCE_MS = 8000;

export interface ServerEvent {
  name: string | undefined;
  data: string;
}

/** Server-sent events, read by hand because `EventSource` cannot send a key. Throws if the server falls silent. */
export async function* events(path: string, stop: AbortSignal): AsyncGenerator<ServerEvent> {
  const silence = new AbortController();
  const watch = () => setTimeout(() => silence.abort(), SILENCE_MS);
  let timer = watch();
  try {
    const response = await send(path, { signal: AbortSignal.any([stop, silence.signal]) });
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
      clearTimeout(timer);
      timer = watch();
      const blocks = (rest + chunk.value).split("\n\n");
      rest = blocks.pop() ?? "";
      for (const block of blocks) yield { name: field(block, "event"), data: field(block, "data") ?? "" };
    }
  } finally {
    clearTimeout(timer);
  }
}

function field(block: string, name: string) {
  const start = `${name}: `;
  return block
    .split("\n")
    .find((line) => line.startsWith(start))
    ?.slice(start.length);
}
