import { useEffect } from "preact/hooks";
import { Link } from "wouter-preact";
import { useRead, useSession } from "../api";
import { targetFlags } from "../commands";
import { count, latency, NONE, percent, plural } from "../format";
import { useFilters, useHref, useNamespace } from "../location";
import { Sparkline } from "../parts/charts";
import { Search } from "../parts/inputs";
import { Empty, Heading, Loaded, Notes, Prose, Section } from "../parts/states";
import { type Column, PAGE_SIZE, Table } from "../parts/Table";
import { Badge, Copy, Figures, Pre } from "../parts/values";
import type { FunctionRow, Overview } from "../types";

const SHOWN_PROBLEMS = 5;
const URGENCY = { failing: 3, degraded: 2, deploying: 1, healthy: 0 };

// Each gives the most first. The server's order, by name, breaks ties.
const SORTS: Record<string, (row: FunctionRow) => number> = {
  health: (row) => URGENCY[row.health] * 1e12 + row.totals.calls,
  name: () => 0,
  calls: (row) => row.totals.calls,
  errors: (row) => row.totals.errors,
  p50: (row) => row.totals.p50 ?? -1,
  p99: (row) => row.totals.p99 ?? -1,
  workers: (row) => row.workers,
};

function sorted(rows: FunctionRow[], by: string): FunctionRow[] {
  const key = Object.hasOwn(SORTS, by) ? SORTS[by] : undefined;
  return key ? rows.toSorted((a, b) => key(b) - key(a)) : rows;
}

export function OverviewScreen() {
  const query = useRead("overview", {}, 5);
  useEffect(() => {
    if (query.data?.isCounting) query.refetch();
  }, [query.data]);
  return (
    <>
      <Heading title="Overview" />
      <Loaded query={query}>
        {(overview) =>
          overview.functions.length ? (
            <>
              <Summary overview={overview} />
              <Notes notes={overview.notes} />
              <Attention overview={overview} />
              <Functions overview={overview} />
            </>
          ) : (
            <FirstFunction />
          )
        }
      </Loaded>
    </>
  );
}

function FirstFunction() {
  const namespace = useNamespace();
  const flags = targetFlags(namespace, useSession().data?.context ?? "");
  const commands = `cat > hello.py <<'EOF'\ndef main():\n    return "Hello\\n"\nEOF\ncurl $(fissile deploy hello.py${flags})`;
  return (
    <Empty title="Deploy your first function">
      <p>There is none in the namespace {namespace} yet. Run this in a terminal, and it will show up here.</p>
      <Pre text={commands} />
      <Copy text={commands} />
      <Prose text="For an app that you have, run `fissile deploy` in its folder." />
    </Empty>
  );
}

function Summary({ overview }: { overview: Overview }) {
  const { functions, isCounting } = overview;
  const totals = isCounting ? null : overview.totals;
  const sum = (of: (row: FunctionRow) => number) => functions.reduce((all, row) => all + of(row), 0);
  const queued = sum((row) => row.queued);
  return (
    <Figures
      items={[
        [
          "Healthy",
          count(sum((row) => Number(row.health === "healthy"))),
          `of ${plural(functions.length, "function")}`,
        ],
        [
          "Calls, last hour",
          totals ? count(totals.calls) : NONE,
          isCounting ? "Counting…" : queued ? `${count(queued)} queued` : "",
        ],
        ["Errors", totals ? count(totals.errors) : NONE, totals?.calls ? percent(totals.errors, totals.calls) : ""],
        ["Latency, p99", latency(totals?.p99 ?? null), totals?.p50 ? `p50 ${latency(totals.p50)}` : ""],
        ["Workers", count(sum((row) => row.workers))],
      ]}
    />
  );
}

function Attention({ overview: { functions, triggers } }: { overview: Overview }) {
  const href = useHref();
  const unwell = sorted(functions, "health").filter((row) => URGENCY[row.health] > 1);
  const deadLetters = functions.reduce((all, row) => all + row.deadLetters, 0);
  const more = Math.max(unwell.length - SHOWN_PROBLEMS, 0) + Math.max(triggers.length - SHOWN_PROBLEMS, 0);
  if (!(unwell.length || triggers.length || deadLetters)) return null;
  return (
    <Section title="Needs attention" actions={more > 0 && <span class="muted">and {count(more)} more</span>}>
      <ul class="card attention">
        {unwell.slice(0, SHOWN_PROBLEMS).map((row) => (
          <li key={row.name}>
            <Badge state={row.health} />
            <Link href={href(`/functions/${row.name}`)}>{row.name}</Link>
            <span class="clamped">{row.summary}</span>
          </li>
        ))}
        {triggers.slice(0, SHOWN_PROBLEMS).map(({ kind, name, message }) => (
          <li key={kind + name}>
            <Badge state="failing" text="Trigger" />
            <Link href={href("/triggers", { search: name })}>{name}</Link>
            <span class="clamped">{message}</span>
          </li>
        ))}
        {deadLetters > 0 && (
          <li>
            <Badge state="degraded" text="Given up" />
            <Link href={href("/invocations", { kind: "async", state: "failed" })}>
              {plural(deadLetters, "async call")}
            </Link>
            <span>Every attempt failed. You can retry once the cause is fixed.</span>
          </li>
        )}
      </ul>
    </Section>
  );
}

function Functions({ overview: { functions, totals, isCounting } }: { overview: Overview }) {
  const href = useHref();
  const [{ search = "", sort = "health", reverse, page }, change] = useFilters();
  const wanted = search.trim().toLowerCase();
  const matching = sorted(functions, sort).filter((row) => `${row.name} ${row.runtime} ${row.health}`.includes(wanted));
  const rows = reverse ? matching.reverse() : matching;
  const pages = Math.ceil(rows.length / PAGE_SIZE);
  const at = Math.max(Math.min(Math.floor(Number(page)) || 1, pages), 1);
  const sorting = (by: string): Column<FunctionRow>["sort"] => ({
    order: by !== sort ? undefined : (by === "name") === !reverse ? "ascending" : "descending",
    onClick: () => change({ sort: by, reverse: by === sort && !reverse ? "1" : "", page: "" }),
  });
  const hasCalls = totals !== null && !isCounting;
  return (
    <Section
      title="Functions"
      actions={
        <Search label="Search functions" value={search} onChange={(text) => change({ search: text, page: "" })} />
      }
    >
      {rows.length ? (
        <Table
          label="Functions"
          rows={rows.slice((at - 1) * PAGE_SIZE, at * PAGE_SIZE)}
          id={(row) => row.name}
          columns={[
            {
              title: "Name",
              kind: "main",
              sort: sorting("name"),
              cell: (row) => (
                <>
                  <Link href={href(`/functions/${row.name}`)}>{row.name}</Link>{" "}
                  <small class="aside">{row.runtime}</small>
                </>
              ),
            },
            { title: "Health", kind: "state", sort: sorting("health"), cell: (row) => <Badge state={row.health} /> },
            hasCalls && { title: "Last hour", cell: (row) => <Sparkline calls={row.calls} errors={row.errors} /> },
            hasCalls && {
              title: "Calls",
              kind: "number",
              sort: sorting("calls"),
              cell: (row) => count(row.totals.calls),
            },
            hasCalls && {
              title: "Errors",
              kind: "number",
              sort: sorting("errors"),
              cell: ({ totals: { errors } }) => <span class={errors ? "bad" : "muted"}>{count(errors)}</span>,
            },
            hasCalls && { title: "p50", kind: "extra", sort: sorting("p50"), cell: (row) => latency(row.totals.p50) },
            hasCalls && { title: "p99", kind: "number", sort: sorting("p99"), cell: (row) => latency(row.totals.p99) },
            { title: "Workers", kind: "number", sort: sorting("workers"), cell: (row) => row.workers },
          ]}
        />
      ) : (
        <Empty title="No function matches" />
      )}
      {pages > 1 && (
        <nav class="row end" aria-label="Pages">
          <span class="muted">
            Page {at} of {pages}
          </span>
          <button type="button" disabled={at === 1} onClick={() => change({ page: at - 1 }, true)}>
            Previous
          </button>
          <button type="button" disabled={at === pages} onClick={() => change({ page: at + 1 }, true)}>
            Next
          </button>
        </nav>
      )}
    </Section>
  );
}
