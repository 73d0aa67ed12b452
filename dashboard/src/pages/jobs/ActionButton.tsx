import { useState } from "react";
import type { Filter, JobRow } from "../../api/models";
import { useTallyOnce } from "../../api/queries";
import { useWrite } from "../../api/writes";
import { capital, number, plural } from "../../lib/format";
import { Badge } from "../../ui/Badge";
import { Button } from "../../ui/Button";
import { Dialog } from "../../ui/Dialog";
import { toast } from "../../ui/Toasts";
import type { Action } from "./actions";
import { countIn } from "./filter";

interface Props {
  action: Action;
  /** Some jobs, or all that match. */
  target: JobRow[] | Filter;
  label?: string;
  disabled?: boolean;
  onDone?: () => void;
}

/** Acts on jobs, after a confirmation that says how many. */
export function ActionButton({ action, target, label, disabled, onDone }: Props) {
  const [asking, setAsking] = useState(false);
  const shared = { action, onDone, onClose: () => setAsking(false) };
  return (
    <>
      <Button icon={action.icon} danger={action.verb === "delete"} disabled={disabled} onClick={() => setAsking(true)}>
        {label ?? capital(action.verb)}
      </Button>
      {asking &&
        (Array.isArray(target) ? (
          <ConfirmJobs jobs={target} {...shared} />
        ) : (
          <ConfirmAll filter={target} {...shared} />
        ))}
    </>
  );
}

interface Asking {
  action: Action;
  onDone?: () => void;
  onClose: () => void;
}

function ConfirmJobs({ jobs, ...asking }: Asking & { jobs: JobRow[] }) {
  const ids = jobs.filter((job) => asking.action.states.includes(job.state)).map((job) => job.id);
  return <Confirm {...asking} body={{ ids }} count={ids.length} spared={jobs.length - ids.length} />;
}

function ConfirmAll({ filter, ...asking }: Asking & { filter: Filter }) {
  const state = asking.action.states.filter((each) => filter.state?.includes(each) ?? true);
  const { data, error } = useTallyOnce(filter);
  const count = data && countIn(data.counts, state);
  const terms = [
    ...state.filter((each) => data?.counts[each]).map((each) => [each, `${number(data?.counts[each] ?? 0)} ${each}`]),
    ...Object.entries({ ...filter, state: undefined }).flatMap(([name, value]) =>
      value ? [["plain", `${name}: ${value}`]] : [],
    ),
  ];
  return (
    <Confirm
      {...asking}
      body={{ filter: { ...filter, state } }}
      count={count}
      spared={(data?.total ?? 0) - (count ?? 0)}
      error={error}
    >
      <div className="row terms">
        {terms.map(([tone, text]) => (
          <Badge key={text} tone={tone}>
            {text}
          </Badge>
        ))}
      </div>
    </Confirm>
  );
}

interface ConfirmProps extends Asking {
  body: { ids: string[] } | { filter: Filter };
  /** Undefined while the jobs are being counted. */
  count: number | undefined;
  spared: number;
  error?: Error | null;
  children?: React.ReactNode;
}

function Confirm({ action, body, count, spared, error = null, children, onDone, onClose }: ConfirmProps) {
  const write = useWrite<typeof body, { changed: number }>(`jobs/${action.verb}`, {
    onSuccess: ({ changed }) => {
      toast("ok", `${action.done} ${plural(changed, "job")}.`);
      onClose();
      onDone?.();
    },
  });
  const phrase = `${capital(action.verb)} ${count === undefined ? "jobs" : plural(count, "job")}`;
  const confirm = (
    <Button type="submit" primary danger={action.verb !== "retry"} disabled={!count} busy={write.isPending}>
      {write.isPending ? "Working…" : phrase}
    </Button>
  );
  return (
    <Dialog
      title={`${phrase}?`}
      confirm={confirm}
      error={write.error ?? error}
      onSubmit={() => write.mutate(body)}
      onClose={onClose}
    >
      {children}
      <p className="muted">
        {action.effect} {spared > 0 && `This leaves out ${plural(spared, "job")} in other states.`}
      </p>
    </Dialog>
  );
}
