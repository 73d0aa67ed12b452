import { useTenants } from "../../api/queries";
import { Card } from "../../ui/Card";
import { Loaded } from "../../ui/Loaded";
import { Usage } from "../../ui/Meter";

/** For a tenant's key, the list of tenants holds its own alone. */
export function OwnLimits() {
  return (
    <Card title="Your limits">
      <Loaded query={useTenants()}>
        {([own]) =>
          own && (
            <dl className="fields padded">
              <Limit name="Running" used={own.running} limit={own.concurrent_limit} />
              <Limit name="Submitted in the last minute" used={own.submitted} limit={own.per_minute_limit} />
              <Limit name="Submitted and waiting" used={own.pending} limit={own.max_pending} />
            </dl>
          )
        }
      </Loaded>
    </Card>
  );
}

function Limit({ name, used, limit }: { name: string; used: number; limit: number | null }) {
  return (
    <div>
      <dt className="sub">{name}</dt>
      <dd>
        <Usage used={used} limit={limit} />
      </dd>
    </div>
  );
}
