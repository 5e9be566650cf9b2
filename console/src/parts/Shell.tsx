// What surrounds every screen: the navigation, the namespace, and whether the target can be reached.
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { client, useRead, useSession } from "../api";
import { capitalized } from "../format";
import { useHref, useNamespace } from "../location";
import { chosenTheme, setTheme, THEMES } from "../theme";
import { Dialog } from "./Dialog";
import { Empty, Heading, Notice, Prose } from "./states";

const SCREENS = [
  ["", "Overview"],
  ["invocations", "Invocations"],
  ["logs", "Logs"],
  ["triggers", "Triggers"],
  ["platform", "Platform"],
] as const;

export function Shell({ children }: { children: ComponentChildren }) {
  const { data: session, error } = useSession();
  const [path] = useLocation();
  const href = useHref();
  const main = useRef<HTMLElement>(null);
  const screen = (path.split("/")[3] ?? "").replace("functions", "");
  const page = path.split("/").slice(0, 5).join("/");
  const shown = useRef(page);

  useEffect(() => {
    // As a page load would, so that the keyboard and a screen reader start at the new screen.
    if (shown.current !== page) {
      main.current?.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    shown.current = page;
  }, [page]);
  useEffect(() => {
    addEventListener("keydown", focusSearch);
    return () => removeEventListener("keydown", focusSearch);
  }, []);
  const wasLost = useRef(false);
  useEffect(() => {
    if (wasLost.current && !error) client.invalidateQueries();
    wasLost.current = Boolean(error);
  }, [error]);

  if (error?.kind === "signed-out") {
    return (
      <main class="alone">
        <Heading title="Signed out" />
        <Empty title="This page is not signed in">
          <Prose text="Run `fissile console`, and open the link that it prints. Each run has a link of its own." />
        </Empty>
      </main>
    );
  }
  const isReadOnly = session && !Object.values(session.rights).some(Boolean);
  return (
    <div class="shell">
      <header class="sidebar">
        <a class="skip" href="#main">
          Skip to the content
        </a>
        <Link class="brand" href={href("")}>
          <img src="/static/icon.svg" alt="" width="22" height="22" />
          Fissile
        </Link>
        <NamespacePicker screen={screen} />
        <nav aria-label="Screens">
          {SCREENS.map(([name, title]) => (
            <Link key={name} href={href(name && `/${name}`)} aria-current={name === screen ? "page" : undefined}>
              {title}
            </Link>
          ))}
        </nav>
        <div class="target">
          {isReadOnly && <span class="tag">Read only</span>}
          <p>{capitalized(session?.target ?? "")}</p>
        </div>
        <select class="theme" aria-label="Theme" onChange={(event) => setTheme(event.currentTarget.value)}>
          {THEMES.map((theme) => (
            <option key={theme} value={theme} selected={theme === chosenTheme()}>
              {theme === "system" ? "Auto theme" : capitalized(theme)}
            </option>
          ))}
        </select>
      </header>
      <main id="main" ref={main} tabIndex={-1}>
        {error && (
          <Notice tone="warning" title="Connection lost. Trying again…" isAlert>
            <Prose text={`${error.message} What is shown may be out of date.`} />
          </Notice>
        )}
        {children}
      </main>
    </div>
  );
}

function focusSearch(event: KeyboardEvent) {
  const isTyping = (event.target as Element).closest("input, textarea, select, dialog");
  const search = document.querySelector<HTMLElement>("input[type=search]");
  if (event.key === "/" && search && !(isTyping || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    search.focus();
  }
}

function NamespacePicker({ screen }: { screen: string }) {
  const namespace = useNamespace();
  const [, navigate] = useLocation();
  const [isOpen, setOpen] = useState(false);
  const known = useRead("namespaces", {}, 0, { enabled: isOpen });
  const urlOf = (name: string) => `/n/${encodeURIComponent(name)}${screen && `/${screen}`}`;
  return (
    <>
      <button type="button" class="namespace" aria-haspopup="dialog" onClick={() => setOpen(true)}>
        <span class="label">Namespace</span> <strong>{namespace}</strong>
      </button>
      {isOpen && (
        <Dialog
          title="Change namespace"
          action="Go"
          onClose={() => setOpen(false)}
          onSubmit={(form) => {
            navigate(urlOf(String(form.get("namespace"))));
            setOpen(false);
          }}
        >
          <label class="field">
            Name
            <input name="namespace" required pattern="[a-z0-9\-]{1,63}" title="Lower-case letters, digits and dashes" />
          </label>
          <ul class="choices" aria-label="Known namespaces">
            {known.data?.names.map((name) => (
              <li key={name}>
                <Link href={urlOf(name)} onClick={() => setOpen(false)}>
                  {name}
                </Link>
              </li>
            ))}
          </ul>
        </Dialog>
      )}
    </>
  );
}
