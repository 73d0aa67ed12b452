import { useEffect, useRef, useState, useSyncExternalStore } from "react";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { timeOfDay } from "../../lib/format";
import { type Kind, plotOptions } from "./plot";

interface Line {
  label: string;
  /** The name of a design token. */
  color: string;
  values: (number | null)[];
}

interface Props {
  title: string;
  unit: string;
  kind: Kind;
  times: number[];
  lines: Line[];
  format: (value: number) => string;
}

const light = matchMedia("(prefers-color-scheme: light)");

function onThemeChange(listener: () => void) {
  light.addEventListener("change", listener);
  return () => light.removeEventListener("change", listener);
}

export function Chart({ title, unit, kind, times, lines, format }: Props) {
  const holder = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot>(null);
  const [pointed, setPointed] = useState<number | null>(null);
  // A canvas cannot follow the style sheet, so it is made again when the theme changes.
  const isLight = useSyncExternalStore(onThemeChange, () => light.matches);
  const colors = lines.map((line) => line.color).join();

  useEffect(() => {
    const element = holder.current;
    if (!element) return;
    const size = () => ({ width: element.clientWidth, height: element.clientHeight });
    const made = new uPlot({ ...size(), ...plotOptions(kind, colors.split(","), format, setPointed) }, [], element);
    const observer = new ResizeObserver(() => made.setSize(size()));
    observer.observe(element);
    plot.current = made;
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [kind, colors, format, isLight]);

  useEffect(() => plot.current?.setData([times, ...lines.map((line) => line.values)]), [times, lines, isLight]);

  const time = pointed === null ? undefined : times[pointed];
  const idle = lines.every((line) => !line.values.some(Boolean));
  return (
    <figure className="card chart" aria-label={title}>
      <figcaption>
        <div>
          <h3>{title}</h3>
          <span className="sub">{time === undefined ? unit : `at ${timeOfDay(time * 1000)}`}</span>
        </div>
        {lines.map(({ label, color, values }) => {
          const value = pointed === null ? summary(kind, values) : values[pointed];
          return (
            <div key={label} className="reading">
              <strong>{typeof value === "number" ? format(value) : "–"}</strong>
              <span className="sub">
                <span className="dot" style={{ background: `var(--${color})` }} /> {label}
                {kind === "counts" && pointed === null && " in all"}
              </span>
            </div>
          );
        })}
      </figcaption>
      <div ref={holder} className="plot" aria-hidden />
      {idle && <p className="idle sub">None in this time</p>}
    </figure>
  );
}

/** Counts add up over the range. Of the others, the latest is what matters. */
function summary(kind: Kind, values: Line["values"]) {
  const known = values.filter((value) => value !== null);
  return kind === "counts" ? known.reduce((sum, value) => sum + value, 0) : known.at(-1);
}
