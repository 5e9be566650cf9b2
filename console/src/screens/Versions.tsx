import { useRead, useRights } from "../api";
import { capitalized } from "../format";
import { Confirm } from "../parts/Dialog";
import { Empty, Loaded, Prose, Section } from "../parts/states";
import { LongTable, Table } from "../parts/Table";
import { Badge, OwnerTag, OwnerWarning, Ready, Time } from "../parts/values";
import type { Alias, Canary, FunctionPage, Version, Versions } from "../types";

export function VersionsTab({ page: { name } }: { page: FunctionPage }) {
  return (
    <Loaded query={useRead("versions", { name }, 2)}>
      {(all) => (
        <>
          {all.canaries.map((canary) => (
            <CanaryCard key={canary.name} canary={canary} />
          ))}
          {all.aliases.length > 0 && <Aliases name={name} all={all} />}
          <Revisions name={name} all={all} />
          <Section title="Versions">
            {all.versions.length ? (
              <VersionTable all={all} />
            ) : (
              <Empty title="It has no version">
                <Prose
                  text={`\`fissile fn publish --name ${name}\` gives the present code a number, for aliases to point at.`}
                />
              </Empty>
            )}
          </Section>
        </>
      )}
    </Loaded>
  );
}

const described = (changes: string[]) => capitalized(changes.join(", "));

function CanaryCard({ canary }: { canary: Canary }) {
  const isRunning = canary.status === "pending";
  return (
    <Section title={`Canary ${canary.name}`}>
      <div class="card stack">
        <div class="row">
          <Badge state={isRunning ? "running" : canary.status} />
          <span>
            From <span class="mono">{canary.old}</span> to <span class="mono">{canary.new}</span>
          </span>
        </div>
        {isRunning && <progress aria-label="The share of the new code" max={100} value={canary.weight} />}
        <p>{canary.message}</p>
      </div>
    </Section>
  );
}

function Aliases({ name, all }: { name: string; all: Versions }) {
  return (
    <Section title="Aliases">
      <Table
        label="Aliases"
        rows={all.aliases}
        id={(one) => one.name}
        columns={[
          {
            title: "Alias",
            kind: "main",
            cell: (one) => (
              <>
                {one.name} <OwnerTag owner={one.owner} />
                {one.isDefault && <small>Takes the calls that name no alias</small>}
              </>
            ),
          },
          {
            title: "Leads to",
            cell: (one) =>
              Object.entries(one.shares).map(([version, share]) => (
                <div key={version}>
                  <span class="mono">{version}</span> {share !== 100 && `${share}%`}
                </div>
              )),
          },
          { title: "State", kind: "state", cell: (one) => <Ready readiness={one.readiness} /> },
          useRights().moveAliases && {
            title: "Actions",
            kind: "actions",
            cell: (one) => <Move name={name} alias={one} all={all} />,
          },
        ]}
      />
    </Section>
  );
}

function Move({ name, alias, all }: { name: string; alias: Alias; all: Versions }) {
  const warning = <OwnerWarning owner={alias.owner} what="alias" />;
  const titleOf = (one: Version) => [one.name, one.description].filter(Boolean).join(": ");
  return (
    <div class="row end">
      {alias.previous && (
        <Confirm
          button="Roll back"
          label={`Roll back ${alias.name}`}
          title={`Roll ${alias.name} back?`}
          operation="move-alias"
          given={() => ({ name, alias: alias.name, version: alias.previous })}
        >
          <p>
            Every call of it goes to <span class="mono">{alias.previous}</span>.
          </p>
          {warning}
        </Confirm>
      )}
      <Confirm
        button="Move"
        label={`Move ${alias.name}`}
        title={`Move ${alias.name}`}
        operation="move-alias"
        given={(form) => ({ name, alias: alias.name, version: String(form.get("version")) })}
      >
        <label class="field">
          Send every call of it to
          <select name="version">
            {all.versions.map((one) => (
              <option key={one.name} value={one.name}>
                {titleOf(one)}
              </option>
            ))}
          </select>
        </label>
        {warning}
      </Confirm>
    </div>
  );
}

function Revisions({ name, all: { revisions, isRolledBack } }: { name: string; all: Versions }) {
  const mayEdit = useRights().edit;
  const ending = (
    <Confirm
      button="End the rollback"
      title="End the rollback?"
      operation="roll-back"
      given={() => ({ name, to: null })}
    >
      <p>The function's latest code and settings serve again.</p>
    </Confirm>
  );
  const serving = revisions.findIndex((one) => one.isServing);
  return (
    <Section title="Revisions" actions={mayEdit && isRolledBack && ending}>
      {revisions.length ? (
        <LongTable
          label="Revisions"
          rows={revisions}
          id={(one) => one.name}
          columns={[
            {
              title: "Revision",
              kind: "main",
              cell: (one) => (
                <>
                  <span class="mono">{one.name}</span> {one.isServing && <Badge state="ready" text="Serving" />}
                </>
              ),
            },
            { title: "Created", cell: (one) => <Time at={one.created} /> },
            { title: "Version", cell: (one) => one.versions.join(", ") || null },
            { title: "What changed", kind: "wide", cell: (one) => described(one.changes) || null },
            mayEdit && {
              title: "Actions",
              kind: "actions",
              cell: (one) => {
                const verb = revisions.indexOf(one) > serving ? "Roll back" : "Go forward";
                return (
                  !one.isServing && (
                    <Confirm
                      button={verb}
                      label={`${verb} to ${one.name}`}
                      title={`${verb} to ${one.name}?`}
                      operation="roll-back"
                      given={() => ({ name, to: one.name })}
                    >
                      <p>Its code and settings serve once they have loaded, and until new code is deployed.</p>
                    </Confirm>
                  )
                );
              },
            },
          ]}
        />
      ) : (
        <Empty title="No revision has loaded yet" />
      )}
    </Section>
  );
}

function VersionTable({ all }: { all: Versions }) {
  const aliasesAt = (version: string) =>
    all.aliases.flatMap(({ name, shares }) =>
      version in shares ? [shares[version] === 100 ? name : `${name} ${shares[version]}%`] : [],
    );
  return (
    <LongTable
      label="Versions"
      rows={all.versions}
      id={(one) => one.name}
      columns={[
        {
          title: "Version",
          kind: "main",
          cell: (one) => (
            <>
              <span class="mono">{one.name}</span>
              {one.description && <small>{one.description}</small>}
            </>
          ),
        },
        { title: "Published", cell: (one) => <Time at={one.published} /> },
        { title: "Aliases", cell: (one) => aliasesAt(one.name).join(", ") || null },
        { title: "What changed", kind: "wide", cell: (one) => described(one.changes) || null },
      ]}
    />
  );
}
