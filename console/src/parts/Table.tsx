// A table. At a phone's width each row becomes a card, in which the cells carry their headings.
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count } from "../format";

export const PAGE_SIZE = 50;

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /** On a phone, `state` stands beside `main`, `wide` has a line of its own, and `extra` is left out. */
  kind?: "main" | "state" | "number" | "wide" | "actions" | "extra";
  sort?: { order?: "ascending" | "descending"; onClick: () => void };
}

export function Table<T>(props: {
  label: string;
  columns: Array<Column<T> | false>;
  rows: T[];
  id: (row: T) => string;
}) {
  const columns = props.columns.filter((one) => one !== false);
  return (
    <table aria-label={props.label}>
      <thead>
        <tr>
          {columns.map(({ title, kind, sort }) => (
            <th key={title} scope="col" class={kind} aria-sort={sort?.order}>
              {sort ? (
                <button type="button" onClick={sort.onClick}>
                  {title}
                </button>
              ) : (
                <span class={kind === "actions" ? "hidden" : ""}>{title}</span>
              )}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {props.rows.map((row) => (
          <tr key={props.id(row)}>
            {columns.map(({ title, kind, cell }) => (
              <td key={title} class={kind} data-title={title}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** One that starts with its first rows, as a thousand would be slow to draw and to read. */
export function LongTable<T>(props: Parameters<typeof Table<T>>[0]) {
  const [shown, setShown] = useState(PAGE_SIZE / 2);
  const left = props.rows.length - shown;
  return (
    <>
      <Table {...props} rows={props.rows.slice(0, shown)} />
      {left > 0 && (
        <div class="row end">
          <span class="muted">{count(left)} more</span>
          <button type="button" onClick={() => setShown(shown + 2 * PAGE_SIZE)}>
            Show more
          </button>
        </div>
      )}
    </>
  );
}
