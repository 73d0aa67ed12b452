import type { State } from "../api/models";
import { number } from "../lib/format";
import { href, type Params } from "../lib/route";

/** A number of jobs in a table, which leads to them. */
export function Count({ jobs, state, where }: { jobs: number; state: State; where: Params }) {
  if (!jobs) return <span className="faint">0</span>;
  const alarming = state === "dead" || state === "retry";
  return (
    <a href={href("/jobs", { state, ...where })} data-tone={state} className={alarming ? "toned" : undefined}>
      {number(jobs)}
    </a>
  );
}
