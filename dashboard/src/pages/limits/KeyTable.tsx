import { Pencil } from "lucide-react";
import type { Limit, LimitKey } from "../../api/models";
import { useSession } from "../../api/session";
import { number } from "../../lib/format";
import { Badge } from "../../ui/Badge";
import { Button } from "../../ui/Button";
import { Usage } from "../../ui/Meter";
import { type Column, Table } from "../../ui/Table";
import { WaitReason } from "../../ui/WaitReason";
import type { Target } from "./Editor";
import { isSet } from "./numbers";
import { listedValue } from "./values";

export const isHeldByDeadJob = (key: LimitKey) => key.first_job_state === "dead";

interface Props {
  keys: LimitKey[];
  limits: Limit[];
  onEdit: (target: Target) => void;
}

export function KeyTable({ keys, limits, onEdit }: Props) {
  const { read_only } = useSession();

  function editButton(key: LimitKey) {
    const limit = limits.find(({ name }) => name === key.name);
    if (!limit || (key.value !== null && listedValue(key.value) === undefined)) return null;
    return (
      <Button
        icon={Pencil}
        aria-label={`Edit ${key.name} for ${key.value ?? "all its jobs"}`}
        onClick={() => onEdit(key.value === null ? { limit, kind: "limit" } : { limit, kind: "value", key })}
      >
        Edit
      </Button>
    );
  }

  const columns: (Column<LimitKey> | false)[] = [
    { title: "Key", main: true, cell: (key) => <Name limitKey={key} /> },
    { title: "Running", needs: "medium", cell: (key) => <Usage used={key.running} limit={key.concurrency} /> },
    { title: "Waiting", end: true, needs: "medium", cell: ({ waiting }) => number(waiting) },
    { title: "Rate", end: true, needs: "medium", cell: ({ rate }) => rate ?? <span className="faint">–</span> },
    !read_only && { title: "Actions", head: null, end: true, cell: editButton },
  ];
  // A key that a dead job holds never frees itself, so it comes before busier ones.
  const rows = [...keys.filter(isHeldByDeadJob), ...keys.filter((key) => !isHeldByDeadJob(key))];
  const rowKey = ({ name, tenant, value }: LimitKey) => JSON.stringify([name, tenant, value]);
  return <Table label="Busiest keys" columns={columns} rows={rows} rowKey={rowKey} />;
}

function Name({ limitKey: key }: { limitKey: LimitKey }) {
  const isDead = isHeldByDeadJob(key);
  const running = `${number(key.running)}${key.concurrency === null ? "" : ` of ${number(key.concurrency)}`} running`;
  return (
    <div className="limit">
      <div className="row">
        <span className="name">{key.name}</span>
        {key.value !== null && <span className="mono">{key.value}</span>}
        {key.tenant !== null && <span className="sub">tenant {key.tenant}</span>}
        {isSet(key.override) && <Badge tone="accent">overridden</Badge>}
        {isDead && <Badge tone="error">needs attention</Badge>}
      </div>
      <span className="clip sub narrow">
        {[running, `${number(key.waiting)} waiting`, key.rate].filter(Boolean).join(" · ")}
      </span>
      {key.wait_reason && (
        <p className="toned" data-tone={isDead ? "error" : "plain"}>
          <WaitReason text={key.wait_reason} />
        </p>
      )}
    </div>
  );
}
