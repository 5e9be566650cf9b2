// Headings and sections, and the states that any of them can be in: loading, empty, refused and cut off.
import type { ComponentChildren } from "preact";
import { type ApiError, useSession } from "../api";
import { useTitle } from "../location";

type Children = { children?: ComponentChildren };

export function Heading(props: Children & { title: string; above?: ComponentChildren; beside?: ComponentChildren }) {
  useTitle(props.title);
  return (
    <div class="heading">
      <div>
        {props.above && <p class="crumbs">{props.above}</p>}
        <div class="row">
          <h1>{props.title}</h1>
          {props.beside}
        </div>
      </div>
      <div class="row">{props.children}</div>
    </div>
  );
}

export function Section({ title, actions, children }: Children & { title: string; actions?: ComponentChildren }) {
  return (
    <section aria-label={title}>
      <div class="section-head">
        <h2>{title}</h2>
        <div class="row">{actions}</div>
      </div>
      {children}
    </section>
  );
}

/** The platform's messages put commands between backticks. */
export function Prose({ text }: { text: string }) {
  return <p>{text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</p>;
}

export function Notice(props: Children & { tone: "info" | "warning" | "error"; title?: string; isAlert?: boolean }) {
  return (
    <div class={`notice ${props.tone}`} role={props.isAlert ? "alert" : undefined}>
      {props.title && <strong>{props.title}</strong>}
      {props.children}
    </div>
  );
}

export function Notes({ notes }: { notes?: string[] }) {
  return (
    <>
      {notes?.map((note) => (
        <Notice key={note} tone="info">
          <Prose text={note} />
        </Notice>
      ))}
    </>
  );
}

export function Refusal({ error }: { error: ApiError | null }) {
  return (
    error && (
      <Notice tone="error" isAlert>
        <Prose text={error.message} />
      </Notice>
    )
  );
}

export function Empty({ title, children }: Children & { title: string }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children}
    </div>
  );
}

const TITLES: Record<ApiError["kind"], string> = {
  forbidden: "You do not have permission to see this",
  missing: "Not found",
  refused: "This cannot be shown",
  unreachable: "Waiting for the connection",
  "signed-out": "This page is not signed in",
};

/** While the connection is lost it goes on showing the last data, and says so unless the shell does. */
export function Loaded<T>(props: {
  query: { data?: T; error: ApiError | null };
  children: (data: T) => ComponentChildren;
}) {
  const { data, error } = props.query;
  const session = useSession();
  if (data !== undefined && (!error || error.kind === "unreachable")) {
    return (
      <>
        {error && !session.error && (
          <Notice tone="warning" title="This may be out of date. Trying again…">
            <Prose text={error.message} />
          </Notice>
        )}
        {props.children(data)}
      </>
    );
  }
  if (error) {
    return (
      <Empty title={TITLES[error.kind]}>
        <Prose text={error.message} />
      </Empty>
    );
  }
  return (
    <div class="skeleton" role="status" aria-label="Loading">
      <span />
      <span />
      <span />
    </div>
  );
}
