import { number } from "../lib/format";

/** Always stands beside its figures, so screen readers skip it. */
export function Meter({ share, tone }: { share: number; tone: string }) {
  return (
    <div className="meter" data-tone={tone} aria-hidden>
      <div style={{ width: `${Math.min(share, 1) * 100}%` }} />
    </div>
  );
}

export function Usage({ used, limit }: { used: number; limit: number | null }) {
  if (limit === null) return <div className="usage">{number(used)}</div>;
  return (
    <div className="usage">
      <span>
        {number(used)} <span className="faint">of {number(limit)}</span>
      </span>
      <Meter share={limit ? used / limit : 1} tone={used >= limit ? "warning" : "accent"} />
    </div>
  );
}
