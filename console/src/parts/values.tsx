// Single values, shown alike on every screen.
import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { Link } from "wouter-preact";
import { capitalized, moment, NONE, relative } from "../format";
import { useHref } from "../location";
import type { FunctionPage, Readiness } from "../types";
import { Notice, Prose } from "./states";

const TONES: Record<string, string[]> = {
  good: ["healthy", "ready", "succeeded", "ok"],
  bad: ["failing", "failed"],
  warning: ["degraded", "retrying", "skipped", "missed", "interrupted", "aborted"],
  busy: ["deploying", "waiting", "running", "queued", "pending"],
};

export function toneOf(state: string): string {
  return Object.keys(TONES).find((tone) => TONES[tone]?.includes(state)) ?? "plain";
}

export function Badge({ state, text }: { state: string; text?: string }) {
  return <span class={`badge ${toneOf(state)}`}>{text ?? capitalized(state)}</span>;
}

export function Status({ code, reason }: { code: number; reason?: string }) {
  return <Badge state={code >= 500 ? "failed" : code >= 400 ? "degraded" : "ok"} text={`${code} ${reason ?? ""}`} />;
}

export function Ready({ readiness }: { readiness: Readiness }) {
  return (
    <>
      <Badge state={readiness.state} />
      {readiness.message && <small>{readiness.message}</small>}
    </>
  );
}

export function Time({ at }: { at: number | null }) {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => tick(Date.now()), at && Math.abs(Date.now() / 1000 - at) < 90 ? 1000 : 30_000);
    return () => clearInterval(timer);
  });
  return at ? (
    <time dateTime={new Date(at * 1000).toISOString()} title={moment(at)}>
      {relative(at)}
    </time>
  ) : (
    NONE
  );
}

/** `target` may have an `:ALIAS`. */
export function FunctionLink({ target }: { target: string }) {
  return <Link href={useHref()(`/functions/${target.split(":")[0]}`)}>{target}</Link>;
}

type Owner = FunctionPage["owner"];

export function OwnerTag({ owner }: { owner: Owner }) {
  return owner ? <span class="tag">{owner === "pulumi" ? "Managed by Pulumi" : "From a spec folder"}</span> : null;
}

const UNDOING = {
  pulumi:
    "A later `pulumi up` stops at a conflict with this change, or undoes it. Change the Pulumi program instead if you can.",
  spec: "The next `fissile spec apply` undoes this change. To keep it, change the spec file.",
};

export function OwnerWarning({ owner, what }: { owner: Owner; what: string }) {
  return owner ? (
    <Notice tone="warning" title={`${owner === "pulumi" ? "Pulumi" : "A spec folder"} owns this ${what}`}>
      <Prose text={UNDOING[owner]} />
    </Notice>
  ) : null;
}

export function Facts({ rows }: { rows: Array<[string, ComponentChildren]> }) {
  return (
    <dl class="facts">
      {rows
        .filter(([, value]) => value)
        .map(([name, value], index) => (
          <div key={index}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}

export function Figures({ items }: { items: Array<[name: string, value: string, detail?: string]> }) {
  return (
    <dl class="figures">
      {items.map(([name, value, detail]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>
            {value}
            {detail && <small>{detail}</small>}
          </dd>
        </div>
      ))}
    </dl>
  );
}

export function Copy({ text, children = "Copy" }: { text: string; children?: ComponentChildren }) {
  const [copied, setCopied] = useState("");
  useEffect(() => {
    const timer = setTimeout(() => setCopied(""), 2000);
    return () => clearTimeout(timer);
  }, [copied]);
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => setCopied("Copied"),
      () => setCopied("The browser did not allow copying"),
    );
  return (
    <button type="button" onClick={copy} aria-live="polite">
      {copied || children}
    </button>
  );
}

/** Text that may scroll, which the keyboard must then be able to reach. */
export function Pre({ text, isAtEnd }: { text: string; isAtEnd?: boolean }) {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
    <div class={isAtEnd ? "pre at-end" : "pre"} tabIndex={0}>
      <pre>{text}</pre>
    </div>
  );
}
