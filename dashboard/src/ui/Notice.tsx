import { CircleAlert, CircleCheck, Info, TriangleAlert } from "lucide-react";
import type { ReactNode } from "react";

const ICONS = { ok: CircleCheck, accent: Info, warning: TriangleAlert, error: CircleAlert };

interface Props {
  tone: keyof typeof ICONS;
  role?: "alert";
  actions?: ReactNode;
  children: ReactNode;
}

export function Notice({ tone, role, actions, children }: Props) {
  const Icon = ICONS[tone];
  return (
    <div className="notice" data-tone={tone} role={role}>
      <Icon />
      <p>{children}</p>
      {actions && <div className="row">{actions}</div>}
    </div>
  );
}

export function ErrorNotice({ error }: { error: Error | null }) {
  return (
    error && (
      <Notice tone="error" role="alert">
        {error.message}
      </Notice>
    )
  );
}
