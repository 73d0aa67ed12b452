import type { ReactNode } from "react";

interface Props {
  title: string;
  badge?: ReactNode;
  about?: ReactNode;
  actions?: ReactNode;
  children: ReactNode;
}

export function Page({ title, badge, about, actions, children }: Props) {
  return (
    <>
      <title>{`${title} · Treadle`}</title>
      <div className="page-head">
        <div>
          <div className="row">
            <h1>{title}</h1>
            {badge}
          </div>
          {about && <div className="muted">{about}</div>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </div>
      {children}
    </>
  );
}
