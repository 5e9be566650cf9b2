import { useState } from "preact/hooks";
import { useRead, useRights } from "../api";
import { capitalized, plural } from "../format";
import { type Query, useFilters } from "../location";
import { Confirm } from "../parts/Dialog";
import { InvocationTable, KINDS } from "../parts/InvocationTable";
import { Chip, FunctionSelect, Select } from "../parts/inputs";
import { Empty, Heading, Loaded, Notice } from "../parts/states";
import type { ListQuery } from "../types";

const STATES = ["queued", "running", "succeeded", "failed", "cancelled", "skipped"] as const;
const PERIODS: Array<[string, string]> = [
  ["", "Any time"],
  ["900", "Last 15 minutes"],
  ["3600", "Last hour"],
  ["86400", "Last day"],
];

export function InvocationsScreen() {
  const [filters, change] = useFilters();
  const [retried, setRetried] = useState<number>();
  const filter = (changes: Query) => {
    setRetried(undefined);
    change({ ...changes, cursor: "" });
  };
  const { function: name, timer, parent, cursor } = filters;
  const state = STATES.find((one) => one === filters.state);
  const kind = (["async", "timer", "sync"] as const).find((one) => one === filters.kind);
  const within = Number(filters.within) || 0;
  const given: ListQuery = { function: name, state, kind, within, timer, parent, cursor };
  const query = useRead("invocations", given, 3, { keepsPrevious: true });
  // The router retries by function and time, so it is offered only where that is all that the list is narrowed by.
  const mayMatch = (state ?? "failed") === "failed" && (kind ?? "async") === "async" && !timer && !parent;
  const period = PERIODS.find(([one]) => Number(one) === within)?.[1].toLowerCase() ?? `last ${within} seconds`;
  return (
    <>
      <Heading title="Invocations">
        {useRights().call && mayMatch && (
          <Confirm
            button="Retry all that failed"
            title="Retry all that match?"
            operation="retry-all"
            given={() => ({ function: name ?? "", within })}
            onDone={({ count }) => setRetried(count)}
          >
            <p>
              This queues again every failed async call of <strong>{name ?? "every function in this namespace"}</strong>
              {within ? ` from the ${period}` : ""}, on every page of the list. Timer runs and synchronous calls are not
              stored, so they cannot be retried.
            </p>
          </Confirm>
        )}
      </Heading>
      <div class="row filters">
        <FunctionSelect value={name} onChange={(one) => filter({ function: one, timer: "" })} />
        <Select
          label="State"
          value={state}
          onChange={(one) => filter({ state: one })}
          options={[["", "Any state"], ...STATES.map((one): [string, string] => [one, capitalized(one)])]}
        />
        <Select
          label="Kind"
          value={kind}
          onChange={(one) => filter({ kind: one })}
          options={[["", "Any kind"], ...Object.entries(KINDS)]}
        />
        <Select label="Period" value={filters.within} onChange={(one) => filter({ within: one })} options={PERIODS} />
        {timer && <Chip text={`Timer ${timer}`} onRemove={() => filter({ timer: "" })} />}
        {parent && <Chip text={`Spawned by …${parent.slice(-10)}`} onRemove={() => filter({ parent: "" })} />}
      </div>
      {retried !== undefined && <Notice tone="info" title={`Queued ${plural(retried, "call")} again`} isAlert />}
      <Loaded query={query}>
        {({ rows, cursor: next }) => (
          <>
            {rows.length ? (
              <InvocationTable label="Invocations" rows={rows} />
            ) : (
              <Empty title={Object.keys(filters).length ? "No invocation matches" : "Nothing has been recorded yet"}>
                <p>Async calls, runs of timers and calls that failed are kept here. Other calls are only counted.</p>
              </Empty>
            )}
            {(cursor || next) && (
              <nav class="row end" aria-label="Pages">
                <button type="button" disabled={!cursor} onClick={() => change({ cursor: "" }, true)}>
                  Newest
                </button>
                <button type="button" disabled={!next} onClick={() => change({ cursor: next }, true)}>
                  Older
                </button>
              </nav>
            )}
          </>
        )}
      </Loaded>
    </>
  );
}
