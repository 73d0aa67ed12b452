import { STATES, type Counts } from "../../api/models";
import { useOverview } from "../../api/queries";
import { useSession } from "../../api/session";
import { capital, compact, number } from "../../lib/format";
import { href } from "../../lib/route";
import { STATE_ICONS } from "../../ui/Badge";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { Page } from "../../ui/Page";
import { QueueTable } from "../QueuesPage";
import { OwnLimits } from "../tenants/OwnLimits";
import { Charts } from "./Charts";
import "./overview.css";
import { Warnings } from "./Warnings";

export function OverviewPage() {
  const { admin } = useSession();
  const query = useOverview();
  return (
    <Page title="Overview">
      <Loaded query={query}>
        {(overview) => (
          <>
            <Warnings overview={overview} />
            <StateTiles counts={overview.counts} />
          </>
        )}
      </Loaded>
      {admin ? <Charts /> : <OwnLimits />}
      {!!query.data?.queues.length && (
        <Card title="Queues">
          <QueueTable queues={query.data.queues} />
        </Card>
      )}
    </Page>
  );
}

function StateTiles({ counts }: { counts: Counts }) {
  return (
    <ul className="tiles" aria-label="Jobs by state">
      {STATES.map((state) => {
        const Icon = STATE_ICONS[state];
        const jobs = counts[state];
        return (
          <li key={state}>
            <a className="card" href={href("/jobs", { state })} data-tone={jobs ? state : "plain"} title={number(jobs)}>
              <span>
                <Icon />
                {capital(state)}
              </span>{" "}
              <strong>{jobs < 100_000 ? number(jobs) : compact(jobs)}</strong>
            </a>
          </li>
        );
      })}
    </ul>
  );
}
