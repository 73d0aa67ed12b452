import { useState } from "react";
import type { Overview, Warning } from "../../api/models";
import { useFailures } from "../../api/queries";
import { useSession } from "../../api/session";
import { plural } from "../../lib/format";
import { href } from "../../lib/route";
import { Button } from "../../ui/Button";
import { Notice } from "../../ui/Notice";
import { Time } from "../../ui/Time";
import { PauseButton } from "../QueuesPage";

const AT_FIRST = 4;

/** What is wrong, each with the way to mend it. */
export function Warnings({ overview: { warnings, counts, queues, workers } }: { overview: Overview }) {
  const [all, setAll] = useState(false);
  const shown = all ? warnings : warnings.slice(0, AT_FIRST);
  return (
    <section className="warnings" aria-label="Warnings">
      {shown.map((warning) => (
        <Obstacle key={JSON.stringify([warning.kind, warning.queue, warning.task])} warning={warning} />
      ))}
      {shown.length < warnings.length && (
        <Button onClick={() => setAll(true)}>Show all {warnings.length} warnings</Button>
      )}
      {counts.dead > 0 && <DeadJobs jobs={counts.dead} />}
      {!queues.length ? (
        <Notice tone="accent">
          <strong>No jobs yet.</strong> Enqueue one from your code, or <a href={href("/submit")}>submit one here</a>.
        </Notice>
      ) : (
        !warnings.length &&
        !counts.dead && (
          <Notice tone="ok">
            <strong>Nothing needs attention.</strong> No job is dead or stuck
            {workers ? `, with ${plural(workers, "worker")} in touch` : ""}.
          </Notice>
        )
      )}
    </section>
  );
}

function Obstacle({ warning: { kind, message, queue, task, jobs } }: { warning: Warning }) {
  const { admin } = useSession();
  const actions = (
    <>
      {jobs > 0 && (
        <a className="button" href={href("/jobs", { state: "pending", queue, task })}>
          See {plural(jobs, "job")}
        </a>
      )}
      {admin && kind === "paused" && queue && <PauseButton name={queue} paused />}
    </>
  );
  return (
    <Notice tone={kind === "no_worker" ? "error" : "warning"} actions={actions}>
      {message}
    </Notice>
  );
}

function DeadJobs({ jobs }: { jobs: number }) {
  const latest = useFailures().data?.[0];
  const actions = (
    <a className="button" href={href("/failures")}>
      See failures
    </a>
  );
  return (
    <Notice tone="error" actions={actions}>
      <strong>
        {plural(jobs, "job")} {jobs === 1 ? "is" : "are"} dead.
      </strong>{" "}
      {latest && (
        <>
          The latest, <Time at={latest.last_at} />, is of {latest.task}: {latest.cause}
        </>
      )}
    </Notice>
  );
}
