import type { Overview, Warning } from "../../api/models";
import { age, secondsBetween } from "../../lib/format";

const LONG_WAIT_S = 300;

export type Obstacle = Omit<Warning, "kind"> & { kind: Warning["kind"] | "behind" };

/** The server's warnings, and then the queues that have none and yet are far behind. */
export function obstaclesIn({ now, warnings, queues }: Overview): Obstacle[] {
  const behind = queues.flatMap(({ name, oldest_due_at, counts }): Obstacle[] => {
    const wait = oldest_due_at ? secondsBetween(oldest_due_at, now) : 0;
    if (wait < LONG_WAIT_S || warnings.some(({ queue }) => queue === null || queue === name)) return [];
    const message = `Queue '${name}' is behind: a job has been due for ${age(wait)}. It may need more workers.`;
    return [{ kind: "behind", message, queue: name, task: null, jobs: counts.pending }];
  });
  return [...warnings, ...behind];
}
