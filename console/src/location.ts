// Every view is its URL: the namespace and the screen are in the path, and filters in the query.
import { useEffect } from "preact/hooks";
import { useLocation, useSearchParams } from "wouter-preact";

export type Query = Record<string, string | number | undefined>;

export function useNamespace(): string {
  return useLocation()[0].split("/")[2] ?? "default";
}

function filled(query: Query): URLSearchParams {
  return new URLSearchParams(Object.entries(query).flatMap(([key, value]) => (value ? [[key, String(value)]] : [])));
}

/** Gives a function that makes the URL of a screen in the present namespace. */
export function useHref() {
  const namespace = useNamespace();
  return (path: string, query: Query = {}) => `/n/${namespace}${path}${`?${filled(query)}`.replace(/\?$/, "")}`;
}

/** A change replaces the history's entry, so that typing in a filter does not fill it. */
export function useFilters(): [Record<string, string | undefined>, (changes: Query, isStep?: boolean) => void] {
  const [params, setParams] = useSearchParams();
  const change = (changes: Query, isStep = false) =>
    setParams((before) => filled({ ...Object.fromEntries(before), ...changes }), { replace: !isStep });
  return [Object.fromEntries(params), change];
}

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · Fissile`;
  }, [title]);
}
