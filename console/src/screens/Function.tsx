import { Link } from "wouter-preact";
import { useRead } from "../api";
import { count, latency, NONE, percent } from "../format";
import { useFilters, useHref } from "../location";
import { Charts } from "../parts/charts";
import { InvocationTable } from "../parts/InvocationTable";
import { Segments } from "../parts/inputs";
import { Empty, Heading, Loaded, Notes, Notice, Prose, Section } from "../parts/states";
import { Table } from "../parts/Table";
import { TriggerTables } from "../parts/triggers";
import { Badge, Figures, OwnerTag, Pre, Time } from "../parts/values";
import type { FunctionPage } from "../types";
import { CodeTab } from "./Code";
import { SettingsTab } from "./Settings";
import { TestTab } from "./Test";
import { VersionsTab } from "./Versions";

const TABS = [
  ["", "Summary", SummaryTab],
  ["test", "Test", TestTab],
  ["versions", "Versions", VersionsTab],
  ["settings", "Settings", SettingsTab],
  ["code", "Code", CodeTab],
] as const;

export function FunctionScreen({ name, tab }: { name: string; tab: string }) {
  const query = useRead("function", { name }, 3);
  const href = useHref();
  const page = query.data;
  const [shown, , Tab] = TABS.find(([one]) => one === tab) ?? TABS[0];
  return (
    <>
      <Heading
        title={name}
        above={<Link href={href("")}>Functions</Link>}
        beside={
          page && (
            <>
              <Badge state={page.health} />
              <span class="tag">{page.runtime}</span>
              <OwnerTag owner={page.owner} />
            </>
          )
        }
      >
        <Link class="button" href={href("/logs", { function: name })}>
          Its logs
        </Link>
        <Link class="button" href={href("/invocations", { function: name })}>
          Its invocations
        </Link>
      </Heading>
      <nav class="tabs" aria-label="This function">
        {TABS.map(([one, title]) => (
          <Link
            key={one}
            href={href(`/functions/${name}${one && `/${one}`}`)}
            aria-current={one === shown ? "page" : undefined}
          >
            {title}
          </Link>
        ))}
      </nav>
      <Loaded query={query}>
        {(page) => (
          <>
            {page.problems.map(({ title, detail, isError }) => (
              <Notice key={title} tone={isError ? "error" : "info"} title={title}>
                {detail && <Pre text={detail.trimEnd()} isAtEnd />}
              </Notice>
            ))}
            {page.rollback && (
              <Notice tone="info">
                <Prose text={page.rollback} />
              </Notice>
            )}
            <Tab page={page} />
          </>
        )}
      </Loaded>
    </>
  );
}

function SummaryTab({ page }: { page: FunctionPage }) {
  const href = useHref();
  const [filters, change] = useFilters();
  const period = (["day", "week"] as const).find((one) => one === filters.period) ?? "hour";
  const series = useRead("series", { name: page.name, period }, period === "hour" ? 5 : 30, { keepsPrevious: true });
  const isUnexplained = !page.problems.some((one) => one.isError) && ["failing", "degraded"].includes(page.health);
  return (
    <>
      {isUnexplained && (
        <Notice tone={page.health === "failing" ? "error" : "warning"} title={page.summary}>
          {page.failures[0] && (
            <p>
              The latest: <Link href={href(`/invocations/${page.failures[0].id}`)}>{page.failures[0].error}</Link>
            </p>
          )}
        </Notice>
      )}
      <Section
        title="Calls"
        actions={
          <Segments
            label="Period"
            value={period}
            onChange={(one) => change({ period: one })}
            options={[
              ["hour", "Hour"],
              ["day", "Day"],
              ["week", "Week"],
            ]}
          />
        }
      >
        <Loaded query={series}>
          {(data) =>
            data.totals.calls === 0 ? (
              <Empty title={`It has had no call in the last ${period}`} />
            ) : (
              <>
                <Figures
                  items={[
                    ["Calls", count(data.totals.calls), `in the last ${period}`],
                    ["Errors", count(data.totals.errors), percent(data.totals.errors, data.totals.calls)],
                    ["Latency, p50", latency(data.totals.p50)],
                    ["Latency, p99", latency(data.totals.p99)],
                  ]}
                />
                <Charts series={data} />
              </>
            )
          }
        </Loaded>
      </Section>
      {!series.error && <Notes notes={page.notes} />}
      {page.failures.length > 0 && (
        <Section
          title="Last failures"
          actions={<Link href={href("/invocations", { function: page.name, state: "failed" })}>All failures</Link>}
        >
          <InvocationTable label="Last failures" rows={page.failures} isOfOne />
        </Section>
      )}
      {Object.values(page.triggers).some((some) => some.length) ? (
        <TriggerTables triggers={page.triggers} />
      ) : (
        <Section title="Triggers">
          <Empty title="Nothing triggers it">
            <Prose text="It can be called by name, as Test does. `fissile route create` gives it a URL." />
          </Empty>
        </Section>
      )}
      <Workers page={page} />
    </>
  );
}

function Workers({ page: { workers, workerCount } }: { page: FunctionPage }) {
  const isCut = workerCount > workers.length;
  return (
    <Section title="Workers" actions={isCut && <span class="muted">{`${workers.length} of ${workerCount}`}</span>}>
      {workers.length ? (
        <Table
          label="Workers"
          rows={workers}
          id={(one) => one.name}
          columns={[
            { title: "Name", kind: "main", cell: (one) => <span class="mono">{one.name}</span> },
            {
              title: "State",
              kind: "state",
              cell: ({ isReady, state, message }) => (
                <>
                  <Badge
                    state={isReady ? "ready" : /Fail|Err|BackOff/.test(state) ? "failed" : "waiting"}
                    text={state === "Running" && !isReady ? "Not ready" : state}
                  />
                  {message && <small>{message}</small>}
                </>
              ),
            },
            { title: "Runs", kind: "wide", cell: (one) => <span class="mono">{one.revision || NONE}</span> },
            workers.some((one) => one.started) && { title: "Started", cell: (one) => <Time at={one.started} /> },
          ]}
        />
      ) : (
        <Empty title="No worker is running">
          <p>The next call starts one.</p>
        </Empty>
      )}
    </Section>
  );
}
