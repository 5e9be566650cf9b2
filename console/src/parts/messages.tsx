// Bodies, replies and the outcome of a call. Whatever their type, they are shown as text.
import { Link } from "wouter-preact";
import { bytes, duration } from "../format";
import { useHref } from "../location";
import type { Body, Outcome, Reply } from "../types";
import { CallLog } from "./LogLines";
import { Facts, Pre, Status } from "./values";

/** Indents JSON by its tokens. Parsing and printing it would round large numbers and drop repeated keys. */
export function indented(text: string): string {
  try {
    if (!/^\s*[[{]/.test(text)) return text;
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 40))}`;
  return text.replace(/"(?:[^"\\]|\\.)*"|\[\s*]|\{\s*}|[[\]{},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth -= 1;
    if ("{[,".includes(token) && token.length === 1) return token + line();
    return token === "}" || token === "]" ? line() + token : token === ":" ? ": " : token.trim();
  });
}

export function BodyView({ body }: { body: Body }) {
  if (body.text === null) return <p class="muted">{bytes(body.size)} that are not text.</p>;
  return (
    <>
      {body.text ? <Pre text={indented(body.text)} /> : !body.isCut && <p class="muted">The body is empty.</p>}
      {body.isCut && <p class="muted">Only the start of the body is shown.</p>}
    </>
  );
}

export function Headers({ headers }: { headers: Array<[string, string]> }) {
  return (
    <details class="headers">
      <summary>Headers ({headers.length})</summary>
      <Facts rows={headers} />
    </details>
  );
}

export function ReplyView({ reply, seconds }: { reply: Reply; seconds?: number }) {
  return (
    <div class="stack">
      <div class="row">
        <Status code={reply.status} reason={reply.reason} />
        <span class="muted">{[seconds && duration(seconds), bytes(reply.body.size)].filter(Boolean).join(" · ")}</span>
      </div>
      <BodyView body={reply.body} />
      <Headers headers={reply.headers} />
    </div>
  );
}

export function OutcomeView({ outcome }: { outcome: Outcome }) {
  const href = useHref();
  const { started, seconds, invocation, requestId } = outcome;
  return (
    <div class="stack">
      <ReplyView reply={outcome.reply} seconds={seconds} />
      {invocation && <Link href={href(`/invocations/${invocation}`)}>Follow this async call</Link>}
      <h3>What this call printed</h3>
      {requestId ? (
        <CallLog
          function={outcome.function}
          call={requestId}
          created={started}
          started={started}
          ended={invocation ? 0 : started + seconds}
        />
      ) : (
        <p class="muted">It did not reach the function.</p>
      )}
    </div>
  );
}
