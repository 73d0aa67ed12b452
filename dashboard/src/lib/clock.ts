// Times are shown by the store's clock, so a laptop whose own is off still says "3 s ago".

import { Signal, useSignal } from "./signal";

let skew = 0;
const now = new Signal(Date.now());
setInterval(() => now.set(Date.now() + skew), 1000);

export function setClock(storeTime: string) {
  skew = Date.parse(storeTime) - Date.now();
  now.set(Date.now() + skew);
}

export const useNow = () => useSignal(now);
