// The tables of triggers, for the Triggers screen and for one function.
import { useState } from "preact/hooks";
import { Link } from "wouter-preact";
import { useRights, useWrite } from "../api";
import { count, NONE } from "../format";
import { useHref } from "../location";
import type { Route, Timer, Triggers } from "../types";
import { Dialog } from "./Dialog";
import { OutcomeView } from "./messages";
import { Section } from "./states";
import { type Column, LongTable } from "./Table";
import { Badge, FunctionLink, OwnerTag, Ready, Time } from "./values";

type Trigger = Pick<Route, "name" | "owner" | "targets" | "readiness">;

const GUARDS: Record<string, string> = { apikey: "API key", jwt: "JWT" };

const NAME: Column<Trigger> = {
  title: "Name",
  kind: "main",
  cell: (one) => (
    <>
      {one.name} <OwnerTag owner={one.owner} />
    </>
  ),
};
const TARGETS: Column<Trigger> = {
  title: "Function",
  cell: (one) =>
    Object.entries(one.targets).map(([target, share]) => (
      <div key={target}>
        <FunctionLink target={target} /> {share !== 100 && `${share}%`}
      </div>
    )),
};
const READY: Column<Trigger> = { title: "State", kind: "state", cell: (one) => <Ready readiness={one.readiness} /> };

function Address({ route }: { route: Route }) {
  const opens = /^https?:\/\/[^{]*$/.test(route.url) && !route.auth;
  return (
    <>
      {opens ? (
        <a class="mono" href={route.url} target="_blank" rel="noreferrer">
          {route.url}
        </a>
      ) : (
        <span class="mono">{route.url}</span>
      )}
      <small>{route.methods.join(", ").replace("*", "Any method")}</small>
    </>
  );
}

function Guards({ route }: { route: Route }) {
  return (
    <>
      {route.auth ? <span class="tag strong">{GUARDS[route.auth]}</span> : <span class="tag">Open</span>}{" "}
      {route.rateLimit && <span class="tag strong">Limit {route.rateLimit}</span>}
      {route.issuer && <small>{route.issuer}</small>}
      {route.corsOrigins.length > 0 && <small>CORS: {route.corsOrigins.join(", ")}</small>}
    </>
  );
}

function LastRun({ timer }: { timer: Timer }) {
  const [target = ""] = Object.keys(timer.targets);
  const runs = useHref()("/invocations", { function: target.split(":")[0], timer: timer.name });
  return timer.lastRun ? (
    <>
      <Badge state={timer.lastState} />
      <small>
        <Link href={runs}>
          <Time at={timer.lastRun} />
        </Link>
      </small>
    </>
  ) : (
    <>Never</>
  );
}

function RunNow({ name }: { name: string }) {
  const run = useWrite("run-timer");
  const [isOpen, setOpen] = useState(false);
  const start = () => {
    setOpen(true);
    if (!run.isPending) run.mutate({ name });
  };
  return (
    <>
      <button type="button" aria-label={`Run now: ${name}`} onClick={start}>
        Run now
      </button>
      {isOpen && (
        <Dialog title={`A run of ${name}`} isWide write={run} onClose={() => setOpen(false)}>
          {run.isPending && <p role="status">It is running, and goes on if you close this.</p>}
          {run.data && <OutcomeView outcome={run.data} />}
        </Dialog>
      )}
    </>
  );
}

export function TriggerTables({ triggers: { routes, timers, queues, watches } }: { triggers: Triggers }) {
  const rights = useRights();
  const table = <T extends Trigger>(title: string, rows: T[], columns: Array<Column<T>>, last?: Column<T>) =>
    rows.length > 0 && (
      <Section title={title}>
        <LongTable<T>
          label={title}
          // Those that need attention first, as the table may not show all.
          rows={rows.toSorted((a, b) => Number(a.readiness.state === "ready") - Number(b.readiness.state === "ready"))}
          id={(one) => one.name}
          columns={[NAME, ...columns, TARGETS, READY, last ?? false]}
        />
      </Section>
    );
  return (
    <>
      {table("Routes", routes, [
        { title: "URL", kind: "wide", cell: (one) => <Address route={one} /> },
        { title: "Guards", cell: (one) => <Guards route={one} /> },
      ])}
      {table(
        "Timers",
        timers,
        [
          { title: "Schedule", cell: (one) => <span class="mono">{one.cron}</span> },
          { title: "Last run", cell: (one) => <LastRun timer={one} /> },
          { title: "Next run", cell: (one) => <Time at={one.nextRun} /> },
        ],
        rights.call ? { title: "Actions", kind: "actions", cell: (one) => <RunNow name={one.name} /> } : undefined,
      )}
      {table("Queues", queues, [
        {
          title: "Topic",
          cell: (one) => (
            <>
              <span class="mono">{one.topic}</span>
              <small>{one.broker}</small>
            </>
          ),
        },
        { title: "Backlog", kind: "number", cell: (one) => (one.backlog === null ? NONE : count(one.backlog)) },
        { title: "Failed", kind: "number", cell: (one) => count(one.failures) },
        {
          title: "Last error",
          kind: "wide",
          cell: (one) =>
            one.lastError && (
              <>
                {one.lastError}
                <small>
                  <Time at={one.lastErrorTime} />
                </small>
              </>
            ),
        },
      ])}
      {table("Watches", watches, [
        { title: "Watches", cell: (one) => one.watched },
        { title: "Skipped", kind: "number", cell: (one) => count(one.skipped) },
      ])}
    </>
  );
}
