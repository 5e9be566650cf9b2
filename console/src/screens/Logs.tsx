import { useQuery } from "@tanstack/preact-query";
import { type ApiError, client, polling, read, useRead } from "../api";
import { useFilters, useNamespace } from "../location";
import { InvocationTable } from "../parts/InvocationTable";
import { Chip, FunctionSelect, Search } from "../parts/inputs";
import { CallLog, LogLines } from "../parts/LogLines";
import { Empty, Heading, Loaded, Notes, Section } from "../parts/states";
import { Badge } from "../parts/values";
import type { Log } from "../types";

const KEPT_LINES = 1000;

export function LogsScreen() {
  const [{ function: name = "", search = "", call, paused }, change] = useFilters();
  const isOfCall = Boolean(name && call);
  return (
    <>
      <Heading
        title="Logs"
        beside={!isOfCall && (paused ? <Badge state="paused" /> : <Badge state="ok" text="Live" />)}
      />
      <div class="row filters">
        <FunctionSelect value={name} onChange={(one) => change({ function: one, call: "" })} />
        {isOfCall ? (
          <Chip text={`Call ${call}`} onRemove={() => change({ call: "" }, true)} />
        ) : (
          <>
            <Search label="Search the log" value={search} onChange={(text) => change({ search: text })} />
            <button type="button" onClick={() => change({ paused: paused ? "" : "1" })}>
              {paused ? "Resume" : "Pause"}
            </button>
          </>
        )}
      </div>
      {name && call ? (
        <OneCall name={name} call={call} />
      ) : (
        <Live name={name} search={search} isPaused={Boolean(paused)} />
      )}
    </>
  );
}

/** `fresh` has every line from `since` on, so it replaces those. If it is cut, a gap would lie before it. */
function joined(earlier: Log | undefined, fresh: Log): Log {
  if (!earlier || fresh.isCut) return fresh;
  const lines = [...earlier.lines.filter((line) => line.time < earlier.nextSince), ...fresh.lines];
  return { ...fresh, lines: lines.slice(-KEPT_LINES), isCut: earlier.isCut || lines.length > KEPT_LINES };
}

function Live({ name, search, isPaused }: { name: string; search: string; isPaused: boolean }) {
  const namespace = useNamespace();
  const queryKey = [namespace, "logs", name, search];
  const query = useQuery<Log, ApiError>({
    queryKey,
    queryFn: async ({ signal }) => {
      const earlier = client.getQueryData<Log>(queryKey);
      return joined(
        earlier,
        await read(namespace, "logs", { function: name, search, since: earlier?.nextSince }, signal),
      );
    },
    enabled: ({ state }) => !isPaused || state.data === undefined,
    refetchInterval: polling(name ? 1 : 2),
    gcTime: 0,
  });
  return (
    <Loaded query={query}>
      {({ lines, notes, isCut }) => (
        <>
          <Notes notes={notes} />
          {lines.length ? (
            <div class="tall">
              <LogLines key={name} lines={lines} search={search} showsFunction={!name} linksCalls />
            </div>
          ) : (
            <Empty title={search ? "No line matches" : "Nothing has been printed yet"}>
              <p>{isPaused ? "Resume to see new lines." : "New lines show up here as they are printed."}</p>
            </Empty>
          )}
          {isCut && <p class="muted">These are the latest {lines.length} lines. A search also finds earlier ones.</p>}
        </>
      )}
    </Loaded>
  );
}

function OneCall({ name, call }: { name: string; call: string }) {
  const rows = useRead("invocations", { function: name, logId: call }, 5).data?.rows;
  return (
    <>
      <Section title="What this call printed">
        <CallLog key={call} function={name} call={call} />
      </Section>
      {rows && (
        <Section title="In the history">
          {rows.length ? (
            <InvocationTable label="In the history" rows={rows} />
          ) : (
            <p class="muted">It is not there. A synchronous call that succeeds is only counted.</p>
          )}
        </Section>
      )}
    </>
  );
}
