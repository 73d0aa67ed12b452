import { redirect } from "../lib/route";
import { Signal } from "../lib/signal";

// Apps that are mounted side by side share an origin, and so a storage.
const SLOT = `treadle-key:${location.pathname}`;

export const key = new Signal(localStorage.getItem(SLOT));

export function setKey(value: string | null) {
  if (value) localStorage.setItem(SLOT, value);
  else localStorage.removeItem(SLOT);
  key.set(value);
}

/** The key in the link that the server prints. */
export const keyInLink = (link: string) => /#key=(\S+)/.exec(link)?.[1];

function followLink() {
  const linked = keyInLink(location.hash);
  if (!linked) return;
  setKey(linked);
  redirect("#/");
}

followLink();
addEventListener("hashchange", followLink);
addEventListener("storage", () => key.set(localStorage.getItem(SLOT)));
