import type { Limit, LimitNumbers } from "../../api/models";

export const NO_NUMBERS: LimitNumbers = { concurrency: null, rate: null };

export const isSet = ({ concurrency, rate }: LimitNumbers) => concurrency !== null || rate !== null;

/** An ordered limit ignores an override of its concurrency, which may be left from before it was ordered. */
export const inForce = ({ code, override, ordered }: Limit): LimitNumbers => ({
  concurrency: (ordered ? null : override.concurrency) ?? code.concurrency,
  rate: override.rate ?? code.rate,
});
