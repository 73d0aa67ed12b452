import { ServerOff } from "lucide-react";
import type { JobRow, Worker } from "../api/models";
import { useOverview, useWorkers } from "../api/queries";
import { number, plural } from "../lib/format";
import { Advice } from "../ui/Advice";
import { Card } from "../ui/Card";
import { Empty } from "../ui/Empty";
import { Loaded } from "../ui/Loaded";
import { Usage } from "../ui/Meter";
import { Page } from "../ui/Page";
import { type Column, Table } from "../ui/Table";
import { Elapsed, Time } from "../ui/Time";
import { JobName, ProgressBar } from "./jobs/columns";

const COLUMNS: Column<Worker>[] = [
  {
    title: "Worker",
    main: true,
    cell: ({ id, host, pid, version }) => (
      <>
        <span className="clip name">{id}</span>
        <span className="clip sub">
          {host}, process {pid}, Treadle {version}
        </span>
      </>
    ),
  },
  {
    title: "Queues",
    needs: "medium",
    cell: ({ queues }) => <div className="details wrap">{queues?.join(", ") ?? "All"}</div>,
  },
  { title: "Tasks", needs: "wide", cell: ({ tasks }) => <Tasks tasks={tasks} /> },
  { title: "Running", cell: ({ running, concurrency }) => <Usage used={running} limit={concurrency} /> },
  { title: "Up for", needs: "medium", end: true, cell: ({ started_at }) => <Elapsed since={started_at} /> },
  { title: "Last heard", needs: "medium", end: true, cell: ({ seen_at }) => <Time at={seen_at} /> },
];

const JOB_COLUMNS: Column<JobRow>[] = [
  { title: "Job", main: true, cell: (job) => <JobName job={job} /> },
  {
    title: "Progress",
    needs: "medium",
    cell: ({ progress }) => <div className="details">{progress && <ProgressBar progress={progress} />}</div>,
  },
  { title: "Queue", needs: "wide", cell: ({ queue }) => <span className="clip muted">{queue}</span> },
  { title: "Running for", end: true, cell: ({ started_at }) => started_at && <Elapsed since={started_at} /> },
];

export function WorkersPage() {
  return (
    <Page title="Workers" about="The workers that are in touch with the store, and what each runs.">
      <Loaded query={useWorkers()}>
        {(workers) => (
          <>
            <div className="card">
              {workers.length ? (
                <Table label="Workers" columns={COLUMNS} rows={workers} rowKey={(worker) => worker.id} />
              ) : (
                <NoWorkers />
              )}
            </div>
            {workers.map((worker) => worker.jobs.length > 0 && <Running key={worker.id} worker={worker} />)}
          </>
        )}
      </Loaded>
    </Page>
  );
}

/** The server knows the command, which differs in a Django project. */
function NoWorkers() {
  const warning = useOverview().data?.warnings.find(({ kind }) => kind === "no_worker");
  return (
    <Empty icon={ServerOff} tone="warning" title="No worker is in touch">
      <Advice text={warning?.message ?? ""} /> It must use the same store as this server.
    </Empty>
  );
}

function Tasks({ tasks }: { tasks: string[] }) {
  return (
    <details>
      <summary>{plural(tasks.length, "task")}</summary>
      <ul className="sub">
        {tasks.map((task) => (
          <li key={task}>{task}</li>
        ))}
      </ul>
    </details>
  );
}

function Running({ worker: { id, jobs, running } }: { worker: Worker }) {
  const aside = running > jobs.length && <span className="sub">{`${jobs.length} of ${number(running)}`}</span>;
  return (
    <Card title={`Running on ${id}`} aside={aside}>
      <Table label={`Jobs on ${id}`} columns={JOB_COLUMNS} rows={jobs} rowKey={(job) => job.id} />
    </Card>
  );
}
