import { Ban, CalendarClock, Check, Hourglass, Link2, type LucideIcon, Play, RotateCw, X } from "lucide-react";
import type { ReactNode } from "react";
import type { State } from "../api/models";

export const STATE_ICONS: Record<State, LucideIcon> = {
  scheduled: CalendarClock,
  blocked: Link2,
  pending: Hourglass,
  running: Play,
  retry: RotateCw,
  completed: Check,
  cancelled: Ban,
  dead: X,
};

export function Badge({ tone = "plain", children }: { tone?: string; children: ReactNode }) {
  return (
    <span className="badge" data-tone={tone}>
      {children}
    </span>
  );
}

export function StateBadge({ state }: { state: State }) {
  const Icon = STATE_ICONS[state];
  return (
    <Badge tone={state}>
      <Icon />
      {state}
    </Badge>
  );
}
