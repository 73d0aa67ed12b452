import type { LucideIcon } from "lucide-react";
import type { ReactNode } from "react";

interface Props {
  icon: LucideIcon;
  tone?: "accent" | "ok" | "warning" | "error";
  title: string;
  action?: ReactNode;
  children: ReactNode;
}

export function Empty({ icon: Icon, tone = "accent", title, action, children }: Props) {
  return (
    <div className="empty" data-tone={tone}>
      <Icon />
      <h2>{title}</h2>
      <p>{children}</p>
      {action}
    </div>
  );
}
