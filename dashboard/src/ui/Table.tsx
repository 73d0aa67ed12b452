import { type ReactNode, useState } from "react";
import { number } from "../lib/format";
import { Button } from "./Button";

// Ten thousand tenants would stall a page that is redrawn every other second.
const ROWS_AT_ONCE = 100;

export interface Column<Row> {
  title: string;
  /** Shown in place of the title, which screen readers still get. */
  head?: ReactNode;
  cell: (row: Row) => ReactNode;
  /** It names its row, and takes the room that the others leave. */
  main?: boolean;
  end?: boolean;
  /** The narrowest table that has room for it. */
  needs?: "medium" | "wide";
}

interface Props<Row> {
  label: string;
  columns: (Column<Row> | false)[];
  rows: Row[];
  rowKey: (row: Row) => string;
}

function classes<Row>({ main, end, needs }: Column<Row>) {
  return [main && "main", end && "end", needs].filter(Boolean).join(" ");
}

export function Table<Row>({ label, columns, rows, rowKey }: Props<Row>) {
  const shown = columns.filter((column) => column !== false);
  const [most, setMost] = useState(ROWS_AT_ONCE);
  return (
    <div className="scroller">
      <table aria-label={label}>
        <thead>
          <tr>
            {shown.map((column) => (
              <th key={column.title} scope="col" className={classes(column)}>
                <span className={column.head === undefined ? undefined : "unseen"}>{column.title}</span>
                {column.head}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.slice(0, most).map((row) => (
            <tr key={rowKey(row)}>
              {shown.map((column) => {
                const Cell = column.main ? "th" : "td";
                return (
                  <Cell key={column.title} scope={column.main ? "row" : undefined} className={classes(column)}>
                    {column.cell(row)}
                  </Cell>
                );
              })}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > most && (
        <footer className="pager">
          {number(most)} of {number(rows.length)}
          <Button onClick={() => setMost(most + ROWS_AT_ONCE)}>Show more</Button>
        </footer>
      )}
    </div>
  );
}
