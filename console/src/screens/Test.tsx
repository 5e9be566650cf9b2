import { useState } from "preact/hooks";
import { useSession, useWrite } from "../api";
import { asCurl, asFnTest, targetFlags } from "../commands";
import { useFilters, useNamespace } from "../location";
import { Select } from "../parts/inputs";
import { OutcomeView } from "../parts/messages";
import { Empty, Loaded, Refusal, Section } from "../parts/states";
import { Copy, Pre } from "../parts/values";
import type { FunctionPage } from "../types";

const METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"] as const;

export function TestTab({ page }: { page: FunctionPage }) {
  return (
    <Loaded query={useSession()}>
      {({ rights, context }) =>
        rights.call ? (
          <Tester page={page} context={context} />
        ) : (
          <Empty title="You do not have permission to call functions">
            <p>That takes a deployer's rights in this namespace.</p>
          </Empty>
        )
      }
    </Loaded>
  );
}

function Tester({ page, context }: { page: FunctionPage; context: string }) {
  const send = useWrite("send");
  const flags = targetFlags(useNamespace(), context);
  const [filters, change] = useFilters();
  // These may hold credentials, so they stay out of the URL and the browser's history.
  const [typed, setTyped] = useState({ path: "", headers: "", body: "" });
  const method = METHODS.find((one) => one === filters.method) ?? "GET";
  const test = { name: page.name, alias: filters.alias ?? "", method, isAsync: Boolean(filters.async), ...typed };
  const curl = asCurl(test, page.triggers.routes);
  const command = curl ?? asFnTest(test, flags);
  const bound = (name: keyof typeof typed) => ({
    class: "mono",
    spellcheck: false,
    value: typed[name],
    onInput: (event: { currentTarget: { value: string } }) => {
      const { value } = event.currentTarget;
      setTyped((before) => ({ ...before, [name]: value }));
    },
  });
  const submit = (event: Event) => {
    event.preventDefault();
    if (!send.isPending) send.mutate(test);
  };
  return (
    <div class="columns">
      <Section title="Request">
        <form
          class="card stack"
          onSubmit={submit}
          onKeyDown={(event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && submit(event)}
        >
          <div class="row">
            <Select
              label="Method"
              value={method}
              onChange={(one) => change({ method: one })}
              options={METHODS.map((one) => [one, one])}
            />
            <input {...bound("path")} class="mono grow" aria-label="Path and query" placeholder="/path?name=value" />
            {page.aliases.length > 0 && (
              <Select
                label="Alias"
                value={test.alias}
                onChange={(alias) => change({ alias })}
                options={[["", "No alias"], ...page.aliases.map((one): [string, string] => [one, one])]}
              />
            )}
          </div>
          <label class="field">
            Headers
            <textarea {...bound("headers")} rows={2} placeholder="Content-Type: application/json" />
          </label>
          <label class="field">
            Body
            <textarea {...bound("body")} rows={6} />
          </label>
          <div class="row">
            <button type="submit" class="primary" aria-busy={send.isPending}>
              Send
            </button>
            <label class="check grow">
              <input
                type="checkbox"
                checked={test.isAsync}
                onChange={() => change({ async: test.isAsync ? "" : "1" })}
              />
              Async
            </label>
            <Copy text={command}>{curl ? "Copy as curl" : "Copy the command"}</Copy>
          </div>
          <Pre text={command} />
          <p class="muted">
            Send calls the function by name, so no route's guard applies.
            {!curl && " No route would give it this same request, so the command does that too."}
          </p>
        </form>
      </Section>
      <Section title="Reply">
        <Refusal error={send.error} />
        {send.data ? (
          <div class="card">
            <OutcomeView key={send.data.started} outcome={send.data} />
          </div>
        ) : (
          !send.error && (
            <Empty title={send.isPending ? "Waiting for the reply…" : "Send a request to see its reply and its log"} />
          )
        )}
        <p class="hidden" role="status">
          {send.data && `The function responded ${send.data.reply.status}`}
        </p>
      </Section>
    </div>
  );
}
