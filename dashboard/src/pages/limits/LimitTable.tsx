import { Pencil, Plus } from "lucide-react";
import { Fragment } from "react";
import type { Limit, LimitNumbers } from "../../api/models";
import { useSession } from "../../api/session";
import { number } from "../../lib/format";
import { href } from "../../lib/route";
import { Badge } from "../../ui/Badge";
import { Button } from "../../ui/Button";
import { type Column, Table } from "../../ui/Table";
import type { Target } from "./Editor";
import { inForce, isSet } from "./numbers";
import { pathsOf } from "./values";

export function LimitTable({ limits, onEdit }: { limits: Limit[]; onEdit: (target: Target) => void }) {
  const { read_only } = useSession();
  const buttons = (limit: Limit) => (
    <div className="buttons">
      {limit.by && (
        <Button
          icon={Plus}
          aria-label={`Set a value of ${limit.name}`}
          onClick={() => onEdit({ limit, kind: "new value" })}
        >
          Set a value
        </Button>
      )}
      <Button icon={Pencil} aria-label={`Edit ${limit.name}`} onClick={() => onEdit({ limit, kind: "limit" })}>
        Edit
      </Button>
    </div>
  );
  const columns: (Column<Limit> | false)[] = [
    { title: "Limit", main: true, cell: (limit) => <Name limit={limit} /> },
    { title: "Concurrency", end: true, needs: "medium", cell: (limit) => <InForce limit={limit} name="concurrency" /> },
    { title: "Rate", end: true, needs: "medium", cell: (limit) => <InForce limit={limit} name="rate" /> },
    !read_only && { title: "Actions", head: null, end: true, cell: buttons },
  ];
  return <Table label="All limits" columns={columns} rows={limits} rowKey={(limit) => limit.name} />;
}

function Name({ limit }: { limit: Limit }) {
  const { concurrency, rate } = inForce(limit);
  return (
    <div className="limit">
      <div className="row">
        <span className="name">{limit.name}</span>
        {limit.by && <span className="sub">by {pathsOf(limit).join(", ")}</span>}
        {limit.ordered && <Badge>{limit.skip_dead ? "ordered, skips dead" : "ordered"}</Badge>}
        {isSet(limit.override) && <Badge tone="accent">overridden</Badge>}
      </div>
      <span className="clip sub narrow">
        {[concurrency && `${number(concurrency)} at once`, rate].filter(Boolean).join(" · ")}
      </span>
      <p className="muted">
        {limit.tasks.map((task, n) => (
          <Fragment key={task}>
            {n > 0 && ", "}
            <a href={href("/jobs", { task })}>{task}</a>
          </Fragment>
        ))}
      </p>
    </div>
  );
}

function InForce({ limit, name }: { limit: Limit; name: keyof LimitNumbers }) {
  const [now, code] = [inForce(limit), limit.code].map(({ [name]: value }) =>
    typeof value === "number" ? number(value) : value,
  );
  return (
    <>
      {now ?? <span className="faint">–</span>}
      {now !== code && <div className="sub">{code ?? "none"} in the code</div>}
    </>
  );
}
