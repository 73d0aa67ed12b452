import { Fragment, type ReactNode } from "react";
import type { Job } from "../../api/models";
import { moment, shortId } from "../../lib/format";
import { href, jobHref } from "../../lib/route";
import { Card } from "../../ui/Card";
import { Time } from "../../ui/Time";

export function Facts({ job }: { job: Job }) {
  const alike = (name: "task" | "queue" | "tenant" | "group" | "replace_key") =>
    job[name] && <a href={href("/jobs", { [name]: job[name] })}>{job[name]}</a>;
  const facts: Record<string, ReactNode> = {
    Task: alike("task"),
    Queue: alike("queue"),
    Tenant: alike("tenant"),
    Group: alike("group"),
    Priority: job.priority,
    Failures: job.failures,
    "Retry limit": job.retries,
    Parent: job.parent_id && (
      <a className="mono" href={jobHref(job.parent_id)}>
        {shortId(job.parent_id)}
      </a>
    ),
    "Idempotency key": job.idempotency_key,
    "Replace key": alike("replace_key"),
    Created: dated(job.created_at),
    Due: job.run_at === job.created_at ? null : dated(job.run_at),
    Expires: dated(job.expires_at),
    Started: dated(job.started_at),
    Finished: dated(job.finished_at),
  };
  return (
    <Card title="Details">
      <dl className="facts padded">
        {Object.entries(facts)
          .filter(([, value]) => value !== null)
          .map(([name, value]) => (
            <Fragment key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </Fragment>
          ))}
      </dl>
    </Card>
  );
}

function dated(at: string | null) {
  return (
    at && (
      <>
        <Time at={at} />
        <div className="sub">{moment(at)}</div>
      </>
    )
  );
}
