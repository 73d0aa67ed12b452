import { Check, SlidersHorizontal } from "lucide-react";
import { useState } from "react";
import type { LimitReport } from "../../api/models";
import { MOST_KEYS, useLimits } from "../../api/queries";
import { plural } from "../../lib/format";
import { Card } from "../../ui/Card";
import { Empty } from "../../ui/Empty";
import { Loaded } from "../../ui/Loaded";
import { Notice } from "../../ui/Notice";
import { Page } from "../../ui/Page";
import { Editor, type Target } from "./Editor";
import { isHeldByDeadJob, KeyTable } from "./KeyTable";
import "./limits.css";
import { LimitTable } from "./LimitTable";

export function LimitsPage() {
  const query = useLimits();
  // The dialog belongs to the page, because a key's row goes as soon as its jobs have ended.
  const [target, setTarget] = useState<Target>();
  return (
    <Page
      title="Limits"
      about="A limit counts jobs under keys: one for each tenant and value, or one for all its jobs."
    >
      {query.data?.limits.length ? (
        <Report report={query.data} onEdit={setTarget} />
      ) : (
        <div className="card">
          <Loaded query={query}>
            {() => (
              <Empty icon={SlidersHorizontal} title="No limits yet">
                A limit appears once a task has one: <code>@app.task(limit=Limit(concurrency=2))</code>
              </Empty>
            )}
          </Loaded>
        </div>
      )}
      {target && <Editor target={target} onClose={() => setTarget(undefined)} />}
    </Page>
  );
}

function Report({ report: { limits, keys }, onEdit }: { report: LimitReport; onEdit: (target: Target) => void }) {
  const held = keys.filter(isHeldByDeadJob).length;
  const aside = keys.length >= MOST_KEYS && <span className="sub">The {MOST_KEYS} with the most jobs</span>;
  return (
    <>
      {held > 0 && (
        <Notice tone="error">
          <strong>
            {plural(held, "key")} {held === 1 ? "is held by a dead job" : "are held by dead jobs"}.
          </strong>{" "}
          The later jobs of a key wait until you retry or delete its dead one.
        </Notice>
      )}
      <Card title="Busiest keys" aside={aside}>
        {keys.length ? (
          <KeyTable keys={keys} limits={limits} onEdit={onEdit} />
        ) : (
          <Empty icon={Check} tone="ok" title="No key is in use">
            A key appears while it has jobs that run or wait, or numbers of its own.
          </Empty>
        )}
      </Card>
      <Card title="All limits">
        <LimitTable limits={limits} onEdit={onEdit} />
      </Card>
    </>
  );
}
