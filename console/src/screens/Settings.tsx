import { useState } from "preact/hooks";
import { useRights, useWrite } from "../api";
import { Dialog } from "../parts/Dialog";
import { Refusal, Section } from "../parts/states";
import { Facts, OwnerWarning } from "../parts/values";
import type { FunctionPage, Setting } from "../types";

const TITLES: Record<Setting["key"], [string, string]> = {
  timeout: ["Timeout", "Seconds, or such as 5m"],
  memory: ["Memory", "For each worker, such as 512Mi"],
  "scale.min": ["Fewest workers", "They stay when it is idle"],
  "scale.max": ["Most workers", "Further calls wait"],
  "scale.calls": ["Calls at once", "On one worker"],
};

/** Only what the user has changed, so that a poll overwrites none of it, and a save nothing else. */
interface Draft {
  values: Record<string, string>;
  variables: Record<string, string | null>;
  added: Array<{ id: number; name: string; value: string }>;
}

const UNCHANGED: Draft = { values: {}, variables: {}, added: [] };

export function SettingsTab({ page }: { page: FunctionPage }) {
  const { editable, variables, facts } = page.settings;
  const mayEdit = useRights().edit;
  const save = useWrite("edit");
  const [draft, setDraft] = useState(UNCHANGED);
  const [isAsking, setAsking] = useState(false);
  const edit = (change: (before: Draft) => Partial<Draft>) => setDraft((before) => ({ ...before, ...change(before) }));
  const setVariable = (name: string, value: string | null) =>
    edit((one) => ({ variables: { ...one.variables, [name]: value } }));
  const setAdded = (id: number, part: { name?: string; value?: string }) =>
    edit((one) => ({ added: one.added.map((row) => (row.id === id ? { ...row, ...part } : row)) }));
  const write = () => {
    const added = Object.fromEntries(draft.added.map((one) => [one.name.trim(), one.value]));
    const given = { name: page.name, values: draft.values, variables: { ...draft.variables, ...added } };
    save.mutate(given, { onSuccess: () => setDraft(UNCHANGED), onSettled: () => setAsking(false) });
  };
  const kept = variables.filter(({ name }) => draft.variables[name] !== null);
  return (
    <>
      <form
        class="stack"
        onSubmit={(event) => {
          event.preventDefault();
          if (draft !== UNCHANGED && !save.isPending) page.owner ? setAsking(true) : write();
        }}
      >
        <Section title="Limits and scale">
          <div class="card fields">
            {editable.map(({ key, value, default: unset }) => (
              <div key={key} class="field">
                <label for={key}>{TITLES[key][0]}</label>
                <input
                  id={key}
                  aria-describedby={`${key}-hint`}
                  readOnly={!mayEdit}
                  placeholder={unset}
                  value={draft.values[key] ?? value}
                  onInput={({ currentTarget: { value } }) =>
                    edit((one) => ({ values: { ...one.values, [key]: value } }))
                  }
                />
                <small id={`${key}-hint`}>{TITLES[key][1]}</small>
              </div>
            ))}
          </div>
        </Section>
        <Section title="Variables">
          <div class="card stack">
            {kept.map(({ name, value, source }) => (
              <div key={name} class="variable">
                <span class="mono">{name}</span>
                {source ? (
                  <span class="muted">From {source}</span>
                ) : (
                  <Value
                    label={`Value of ${name}`}
                    value={draft.variables[name] ?? value}
                    onInput={mayEdit ? (text) => setVariable(name, text) : undefined}
                  />
                )}
                {mayEdit && (
                  <button type="button" aria-label={`Remove ${name}`} onClick={() => setVariable(name, null)}>
                    Remove
                  </button>
                )}
              </div>
            ))}
            {draft.added.map(({ id, name, value }) => (
              <div key={id} class="variable">
                <input
                  class="mono"
                  aria-label="New variable's name"
                  placeholder="NAME"
                  required
                  ref={focusIfNew}
                  value={name}
                  onInput={(event) => setAdded(id, { name: event.currentTarget.value })}
                />
                <Value label="New variable's value" value={value} onInput={(text) => setAdded(id, { value: text })} />
                <button
                  type="button"
                  onClick={() => edit((one) => ({ added: one.added.filter((row) => row.id !== id) }))}
                >
                  Remove
                </button>
              </div>
            ))}
            {!(kept.length || draft.added.length) && <p class="muted">It has none.</p>}
            {mayEdit && (
              <div class="row">
                <button
                  type="button"
                  onClick={() =>
                    edit((one) => ({ added: [...one.added, { id: performance.now(), name: "", value: "" }] }))
                  }
                >
                  Add a variable
                </button>
                <span class="muted">
                  Whoever can see the function can read these. Put passwords in <code>fissile secret</code>.
                </span>
              </div>
            )}
          </div>
        </Section>
        <Refusal error={draft === UNCHANGED ? null : save.error} />
        {mayEdit ? (
          <div class="row">
            <button type="submit" class="primary" aria-disabled={draft === UNCHANGED} aria-busy={save.isPending}>
              Save
            </button>
            <button type="button" aria-disabled={draft === UNCHANGED} onClick={() => setDraft(UNCHANGED)}>
              Discard
            </button>
            <span role="status" class="muted">
              {save.isSuccess && draft === UNCHANGED && "Saved. Calls get the change once it has loaded."}
            </span>
          </div>
        ) : (
          <p class="muted">You do not have permission to change these.</p>
        )}
      </form>
      {isAsking && (
        <Dialog
          title={`Change ${page.name}?`}
          action="Save anyway"
          write={save}
          onSubmit={write}
          onClose={() => setAsking(false)}
        >
          <OwnerWarning owner={page.owner} what="function" />
        </Dialog>
      )}
      <Section title="Other settings">
        <div class="card">
          <Facts rows={[["Serving revision", page.revision], ...facts]} />
        </div>
      </Section>
    </>
  );
}

function focusIfNew(input: HTMLInputElement | null) {
  input?.focus();
}

/** An input would drop the line breaks of a value that has some. */
function Value({ label, value, onInput }: { label: string; value: string; onInput?: (text: string) => void }) {
  return (
    <textarea
      class="mono"
      aria-label={label}
      rows={Math.min(value.split("\n").length, 6)}
      spellcheck={false}
      readOnly={!onInput}
      value={value}
      onInput={(event) => onInput?.(event.currentTarget.value)}
    />
  );
}
