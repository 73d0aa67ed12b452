import { useNow } from "../lib/clock";
import { age, moment, relative } from "../lib/format";

function useSecondsSince(at: string) {
  return (useNow() - Date.parse(at)) / 1000;
}

/** "3 min ago" or "in 3 min", kept current. */
export function Time({ at }: { at: string }) {
  return (
    <time dateTime={at} title={moment(at)}>
      {relative(useSecondsSince(at))}
    </time>
  );
}

/** "3 min", kept current. */
export function Elapsed({ since }: { since: string }) {
  return (
    <time dateTime={since} title={`Since ${moment(since)}`}>
      {age(useSecondsSince(since))}
    </time>
  );
}
