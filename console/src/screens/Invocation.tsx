import { Link } from "wouter-preact";
import { useRead, useRights } from "../api";
import { capitalized, duration, moment } from "../format";
import { useHref } from "../location";
import { Confirm } from "../parts/Dialog";
import { InvocationTable, KINDS } from "../parts/InvocationTable";
import { CallLog } from "../parts/LogLines";
import { BodyView, Headers, ReplyView } from "../parts/messages";
import { Heading, Loaded, Notes, Notice, Section } from "../parts/states";
import { Badge, Facts, FunctionLink, Pre, Status, Time, toneOf } from "../parts/values";
import type { Attempt, Detail } from "../types";

export function InvocationScreen({ id }: { id: string }) {
  const query = useRead("invocation", { id }, 2);
  const href = useHref();
  const mayCall = useRights().call;
  const row = query.data?.row;
  return (
    <>
      <Heading
        title={row ? `${KINDS[row.kind]} of ${row.function}` : "Invocation"}
        above={<Link href={href("/invocations")}>Invocations</Link>}
        beside={row && <Badge state={row.state} />}
      >
        {mayCall && row?.kind === "async" && row.state === "failed" && (
          <Confirm button="Retry" title="Retry this call?" operation="retry" given={() => ({ id })}>
            <p>It is queued again with the same request, and with its attempts and its age as new.</p>
          </Confirm>
        )}
        {mayCall && (row?.state === "queued" || row?.state === "running") && (
          <Confirm
            button="Cancel the call"
            title="Cancel this call?"
            isDangerous
            operation="cancel"
            given={() => ({ id })}
          >
            <p>If its code is running, that is stopped. A cancelled call cannot be retried.</p>
          </Confirm>
        )}
      </Heading>
      <Loaded query={query}>{(detail) => <Details detail={detail} />}</Loaded>
    </>
  );
}

function Details({ detail }: { detail: Detail }) {
  const href = useHref();
  const { row, input, result, spawned, attempts, parent } = detail;
  const traceback = attempts.findLast((one) => one.error)?.traceback;
  const isAsync = row.kind === "async";
  const unkept = <p class="muted">{isAsync ? "None is kept." : "It is kept only for async calls."}</p>;
  return (
    <>
      {row.error && (
        <Notice tone={row.state === "failed" ? "error" : "warning"} title={row.error}>
          {traceback && <Pre text={traceback.trimEnd()} isAtEnd />}
        </Notice>
      )}
      <div class="card">
        <Facts
          rows={[
            ["ID", row.id],
            [
              "Function",
              <FunctionLink key="function" target={[row.function, detail.qualifier].filter(Boolean).join(":")} />,
            ],
            ["Request", row.request],
            ["Trigger", row.trigger],
            [
              "Spawned by",
              parent && (
                <Link key="parent" href={href(`/invocations/${parent}`)}>
                  {parent}
                </Link>
              ),
            ],
            ["Created", moment(row.created)],
            [
              "Ended",
              detail.finished && `${moment(detail.finished)}, after ${duration(detail.finished - row.created)}`,
            ],
            ["Next attempt", detail.nextAttempt && <Time key="next" at={detail.nextAttempt} />],
            ["Reason", capitalized(detail.reason)],
            ["Request ID", detail.requestId],
          ]}
        />
      </div>
      {attempts.length > 0 && <Timeline detail={detail} />}
      <Notes notes={detail.notes} />
      {!detail.notes.length && (
        <div class="columns">
          <Section title="Input">
            <div class="card stack">
              {input ? (
                <>
                  <p class="mono">{[row.request, input.query].filter(Boolean).join("?")}</p>
                  <BodyView body={input.body} />
                  <Headers headers={input.headers} />
                </>
              ) : (
                unkept
              )}
            </div>
          </Section>
          <Section title="Result">
            <div class="card">
              {result ? (
                <ReplyView reply={result} />
              ) : isAsync ? (
                <p class="muted">It has no response{detail.finished ? "" : " yet"}.</p>
              ) : (
                unkept
              )}
            </div>
          </Section>
        </div>
      )}
      {detail.logId && (
        <Section title="Logs">
          <CallLog
            function={row.function}
            call={detail.logId}
            created={row.created}
            started={attempts.at(-1)?.started}
            ended={detail.finished ?? 0}
          />
        </Section>
      )}
      {spawned.rows.length > 0 && (
        <Section
          title="Calls that it spawned"
          actions={spawned.cursor && <Link href={href("/invocations", { parent: row.id })}>All of them</Link>}
        >
          <InvocationTable label="Calls that it spawned" rows={spawned.rows} />
        </Section>
      )}
    </>
  );
}

function Timeline({ detail: { attempts, row, finished } }: { detail: Detail }) {
  const endOf = (one: Attempt) =>
    one.seconds === null ? Math.max(Date.now() / 1000, one.started) : one.started + one.seconds;
  const start = Math.min(row.created, ...attempts.map((one) => one.started));
  const span = Math.max(finished ?? 0, ...attempts.map(endOf)) - start || 1;
  const share = (seconds: number) => `${(100 * seconds) / span}%`;
  return (
    <Section title="Attempts" actions={<span class="muted">Over {duration(span)}</span>}>
      <ol class="card timeline">
        {attempts.map((one, at) => {
          const changed = (["revision", "worker"] as const).map(
            (key) => one[key] !== attempts[at - 1]?.[key] && one[key],
          );
          const state = one.seconds === null ? "running" : one.error ? "failed" : "succeeded";
          return (
            <li key={one.started}>
              <div class="row">
                <strong>#{one.number}</strong>
                {one.status ? <Status code={one.status} /> : <Badge state={state} />}
                <span>{duration(endOf(one) - one.started)}</span>
              </div>
              <div class="track" aria-hidden="true">
                <span
                  class={toneOf(state)}
                  style={{ "--start": share(one.started - start), width: share(endOf(one) - one.started) }}
                />
              </div>
              <small>{[moment(one.started), one.error, ...changed].filter(Boolean).join(" · ")}</small>
            </li>
          );
        })}
      </ol>
    </Section>
  );
}
