import type { LucideIcon } from "lucide-react";
import type { ComponentProps } from "react";

interface Props extends ComponentProps<"button"> {
  icon?: LucideIcon;
  primary?: boolean;
  danger?: boolean;
  /** Ignores clicks, but unlike `disabled` keeps the keyboard's focus. */
  busy?: boolean;
}

export function Button({ icon: Icon, primary, danger, busy, onClick, children, ...rest }: Props) {
  return (
    <button
      type="button"
      className={["button", primary && "primary", danger && "danger"].filter(Boolean).join(" ")}
      aria-disabled={busy}
      onClick={busy ? (event) => event.preventDefault() : onClick}
      {...rest}
    >
      {Icon && <Icon />}
      {children}
    </button>
  );
}
