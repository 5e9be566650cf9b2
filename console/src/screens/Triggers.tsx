import { useState } from "preact/hooks";
import { useRead, useRights } from "../api";
import { useFilters } from "../location";
import { Confirm, Dialog } from "../parts/Dialog";
import { Search } from "../parts/inputs";
import { Empty, Heading, Loaded, Prose, Section } from "../parts/states";
import { LongTable } from "../parts/Table";
import { TriggerTables } from "../parts/triggers";
import { Copy, OwnerTag, OwnerWarning, Pre, Time } from "../parts/values";
import type { ApiKey, Route } from "../types";

export function TriggersScreen() {
  const [{ search = "" }, change] = useFilters();
  const wanted = search.trim().toLowerCase();
  const matching = <T extends { name: string; targets?: object; url?: string; topic?: string }>(rows: T[]) =>
    rows.filter((one) =>
      [one.name, one.url, one.topic, ...Object.keys(one.targets ?? {})].join(" ").toLowerCase().includes(wanted),
    );
  return (
    <>
      <Heading title="Triggers">
        <Search label="Search triggers" value={search} onChange={(text) => change({ search: text })} />
      </Heading>
      <Loaded query={useRead("triggers", {}, 3)}>
        {({ routes, timers, queues, watches, keys }) => {
          const found = {
            routes: matching(routes),
            timers: matching(timers),
            queues: matching(queues),
            watches: matching(watches),
          };
          return (
            <>
              <TriggerTables triggers={found} />
              {Object.values(found).every((rows) => !rows.length) && (
                <Empty title={wanted ? "No trigger matches" : "Nothing triggers a function yet"}>
                  {!wanted && (
                    <Prose text="`fissile deploy` makes a route, `--schedule` a timer, and `fissile mqt create` a queue's trigger." />
                  )}
                </Empty>
              )}
              <Keys keys={keys} routes={routes.filter((one) => one.auth === "apikey")} />
            </>
          );
        }}
      </Loaded>
    </>
  );
}

function Keys({ keys, routes }: { keys: ApiKey[]; routes: Route[] }) {
  const mayManage = useRights().manageKeys;
  const [created, setCreated] = useState("");
  const creation = (
    <Confirm
      button="Create a key"
      title="Create an API key"
      operation="create-key"
      given={(form) => ({
        name: String(form.get("name")).trim(),
        routes: form.getAll("route").map(String),
        tools: form.has("tools"),
      })}
      onDone={({ key }) => setCreated(key)}
    >
      <label class="field">
        Name
        <input name="name" required placeholder="ci" />
      </label>
      <fieldset class="options">
        <legend>It opens</legend>
        {routes.map(({ name }) => (
          <label key={name} class="check">
            <input type="checkbox" name="route" value={name} /> The route {name}
          </label>
        ))}
        <label class="check">
          <input type="checkbox" name="tools" /> This namespace's MCP tools
        </label>
      </fieldset>
      {!routes.length && (
        <Prose text="No route asks for a key yet. `fissile route update --name NAME --auth apikey` guards one." />
      )}
    </Confirm>
  );
  return (
    <Section title="API keys" actions={mayManage && creation}>
      {keys.length ? (
        <LongTable
          label="API keys"
          rows={keys}
          id={(one) => one.name}
          columns={[
            {
              title: "Name",
              kind: "main",
              cell: (one) => (
                <>
                  {one.name} <OwnerTag owner={one.owner} />
                </>
              ),
            },
            { title: "Opens", kind: "wide", cell: (one) => one.routes.concat(one.tools ? "MCP tools" : []).join(", ") },
            { title: "Created", cell: (one) => <Time at={one.created} /> },
            mayManage && {
              title: "Actions",
              kind: "actions",
              cell: ({ name, owner }) => (
                <Confirm
                  button="Revoke"
                  label={`Revoke ${name}`}
                  title={`Revoke ${name}?`}
                  isDangerous
                  operation="revoke-key"
                  given={() => ({ name })}
                >
                  <p>Callers that send this key are refused within seconds. It cannot be brought back.</p>
                  <OwnerWarning owner={owner} what="key" />
                </Confirm>
              ),
            },
          ]}
        />
      ) : (
        <Empty title="There is no API key" />
      )}
      {created && (
        <Dialog title="Your new key" onClose={() => setCreated("")}>
          <p>
            Keep it now, as it cannot be shown again. Callers send it in the header <code>X-API-Key</code>.
          </p>
          <Pre text={created} />
          <div class="row">
            <Copy text={created} />
          </div>
        </Dialog>
      )}
    </Section>
  );
}
