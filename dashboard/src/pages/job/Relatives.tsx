import type { Relative } from "../../api/models";
import { number, shortId } from "../../lib/format";
import { jobHref } from "../../lib/route";
import { Badge, StateBadge } from "../../ui/Badge";
import { Card } from "../../ui/Card";
import { type Column, Table } from "../../ui/Table";

const COLUMNS: Column<Relative>[] = [
  {
    title: "Job",
    main: true,
    cell: ({ id, task }) => (
      <a className="clip name" href={jobHref(id)}>
        {task} <span className="sub mono">{shortId(id)}</span>
      </a>
    ),
  },
  { title: "State", end: true, cell: ({ state }) => (state ? <StateBadge state={state} /> : <Badge>gone</Badge>) },
];

interface Props {
  title: string;
  jobs: Relative[];
  total: number;
  /** Where they are all listed. */
  all?: string;
}

export function Relatives({ title, jobs, total, all }: Props) {
  if (!total) return null;
  const count = total > jobs.length ? `${number(jobs.length)} of ${number(total)}` : number(total);
  const aside = all && total > 1 ? <a href={all}>See all {number(total)}</a> : count;
  return (
    <Card title={title} aside={<span className="muted">{aside}</span>}>
      <Table label={title} columns={COLUMNS} rows={jobs} rowKey={(job) => job.id} />
    </Card>
  );
}
