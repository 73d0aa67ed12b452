import { type Counts, type Filter, FILTERS, type State, STATES } from "../../api/models";
import type { Route } from "../../lib/route";

export function readFilter(params: Route["params"]): Filter {
  const filter: Filter = {};
  for (const name of FILTERS) if (params[name]) filter[name] = params[name];
  const state = STATES.find((each) => each === params.state?.toLowerCase());
  return state ? { ...filter, state: [state] } : filter;
}

export const countIn = (counts: Partial<Counts>, states: readonly State[]) =>
  states.reduce((sum, state) => sum + (counts[state] ?? 0), 0);
