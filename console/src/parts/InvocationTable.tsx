import { Link } from "wouter-preact";
import { duration } from "../format";
import { useHref } from "../location";
import type { Row } from "../types";
import { Table } from "./Table";
import { Badge, FunctionLink, Time } from "./values";

export const KINDS = { async: "Async call", timer: "Timer run", sync: "Synchronous call" };

export function InvocationTable({ label, rows, isOfOne }: { label: string; rows: Row[]; isOfOne?: boolean }) {
  const href = useHref();
  return (
    <Table
      label={label}
      rows={rows}
      id={(row) => row.id}
      columns={[
        {
          title: "Invocation",
          kind: "main",
          cell: (row) => (
            <>
              <Link class="mono" href={href(`/invocations/${row.id}`)}>
                …{row.id.slice(-10)}
              </Link>
              <small>{row.trigger || KINDS[row.kind]}</small>
            </>
          ),
        },
        { title: "State", kind: "state", cell: (row) => <Badge state={row.state} /> },
        !isOfOne && { title: "Function", cell: (row) => <FunctionLink target={row.function} /> },
        { title: "Created", cell: (row) => <Time at={row.created} /> },
        { title: "Took", kind: "number", cell: (row) => duration(row.seconds) },
        { title: "Attempts", kind: "number", cell: (row) => row.attempts },
        { title: "Error", kind: "wide", cell: (row) => row.error && <span class="clamped">{row.error}</span> },
      ]}
    />
  );
}
