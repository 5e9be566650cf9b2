import { useRead, useSession } from "../api";
import { bytes, capitalized, count, NONE, percent, plural } from "../format";
import { Empty, Heading, Loaded, Notes, Prose, Section } from "../parts/states";
import { Table } from "../parts/Table";
import { Badge, Facts, Ready } from "../parts/values";
import type { Platform } from "../types";

const RESULTS = { ok: ["ok", "OK"], failed: ["failed", "Failed"], skipped: ["unknown", "No permission"] } as const;

export function PlatformScreen() {
  const target = useSession().data?.target ?? "";
  return (
    <>
      <Heading title="Platform" />
      <Loaded query={useRead("platform", {}, 15)}>
        {(platform) => (
          <>
            <div class="card">
              <Facts
                rows={[
                  ["Target", capitalized(target)],
                  ["Functions answer at", platform.routerUrl],
                  ["Version", platform.version],
                  ["This console's version", platform.clientVersion !== platform.version && platform.clientVersion],
                ]}
              />
            </div>
            <Services platform={platform} />
            <div class="columns">
              <Memory platform={platform} />
              <Storage platform={platform} />
            </div>
            <Pools platform={platform} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Services({ platform: { checks, services } }: { platform: Platform }) {
  return (
    <Section title="Services">
      <Table
        label="Checks"
        rows={checks}
        id={(one) => one.name}
        columns={[
          { title: "Check", kind: "main", cell: (one) => capitalized(one.name) },
          {
            title: "Result",
            kind: "state",
            cell: ({ result }) => <Badge state={RESULTS[result][0]} text={RESULTS[result][1]} />,
          },
          { title: "Detail", kind: "wide", cell: (one) => <Prose text={one.detail} /> },
        ]}
      />
      {services.length > 0 && (
        <Table
          label="Deployments"
          rows={services}
          id={(one) => one.name}
          columns={[
            { title: "Deployment", kind: "main", cell: (one) => one.name },
            {
              title: "State",
              kind: "state",
              cell: ({ available, wanted }) => (
                <Badge state={!available ? "failing" : available < wanted ? "degraded" : "ready"} />
              ),
            },
            { title: "Pods", kind: "number", cell: (one) => `${one.available} of ${one.wanted}` },
          ]}
        />
      )}
    </Section>
  );
}

function Memory({ platform: { memory, isCluster, notes } }: { platform: Platform }) {
  return (
    <Section title="Memory budget">
      <div class="card stack">
        {memory ? (
          <>
            <p>
              {isCluster ? "This namespace's pods request" : "Workers take"} <strong>{bytes(memory.taken)}</strong> of{" "}
              {bytes(memory.budget)}, which is {percent(memory.taken, memory.budget)}.
            </p>
            <progress aria-label="Memory that is taken" max={memory.budget} value={memory.taken} />
            {memory.waitingStarts > 0 && (
              <p class="bad">Room is lacking for {plural(memory.waitingStarts, "new worker")}.</p>
            )}
            {memory.platform && <p class="muted">The node itself uses {bytes(memory.platform)}.</p>}
          </>
        ) : (
          <p class="muted">
            {notes.memory?.[0] ??
              (isCluster ? "This namespace has no quota of memory." : "Each runner has a budget of its own.")}
          </p>
        )}
      </div>
    </Section>
  );
}

function Storage({ platform: { stored, notes } }: { platform: Platform }) {
  const shown = (value: number | null, format = count) => (value === null ? NONE : format(value));
  return (
    <Section title="Storage of this namespace">
      <div class="card stack">
        <Facts
          rows={[
            ["Archives of code", shown(stored.archives)],
            ["Invocations", shown(stored.invocations)],
            ["Their size", shown(stored.invocationBytes, bytes)],
          ]}
        />
        <Notes notes={notes.storage} />
      </div>
    </Section>
  );
}

function Pools({ platform: { pools } }: { platform: Platform }) {
  return (
    <Section title="Pools">
      {pools.length ? (
        <Table
          label="Pools"
          rows={pools}
          id={(one) => one.name}
          columns={[
            { title: "Environment", kind: "main", cell: (one) => one.name },
            { title: "Image", kind: "wide", cell: (one) => <span class="mono">{one.image}</span> },
            { title: "State", kind: "state", cell: (one) => <Ready readiness={one.readiness} /> },
            { title: "Pool size", kind: "number", cell: (one) => one.size },
            { title: "Spare workers", kind: "number", cell: (one) => one.spare },
            { title: "In use", kind: "number", cell: (one) => one.inUse },
            { title: "Functions", kind: "number", cell: (one) => count(one.functions) },
          ]}
        />
      ) : (
        <Empty title="There is no pool yet">
          <p>The first function in each language makes one.</p>
        </Empty>
      )}
    </Section>
  );
}
