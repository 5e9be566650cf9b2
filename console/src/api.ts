// Reading from and writing to the console's server. A screen that is open polls, and a hidden tab does not.
import { keepPreviousData, QueryClient, useMutation, useQuery } from "@tanstack/preact-query";
import { useNamespace } from "./location";
import type { Failure, Reads, Rights, Writes } from "./types";

const KEY = "key";
const RETRY_MS = 2000;

type Interval = number | (() => number); // seconds, and 0 for no polling

export class ApiError extends Error {
  constructor(
    readonly kind: Failure["cause"],
    message: string,
  ) {
    super(message);
  }
}

// The target is on this machine or behind it, so the browser's idea of being offline means nothing.
export const client = new QueryClient({
  defaultOptions: { queries: { retry: false, networkMode: "always" }, mutations: { networkMode: "always" } },
});

/** The link's redirect puts the key in the fragment, which no server is sent. */
export function takeKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get(KEY);
  if (key) {
    localStorage.setItem(KEY, key);
    history.replaceState(null, "", location.pathname + location.search);
  }
}

async function request<T>(path: string, init: RequestInit): Promise<T> {
  const headers = { "X-Fissile-Console": localStorage.getItem(KEY) ?? "", "Content-Type": "application/json" };
  let response: Response;
  let document: unknown;
  try {
    // Under the page's own policy, a browser may send the Origin of a POST as null.
    response = await fetch(path, { ...init, headers, referrerPolicy: "same-origin" });
    document = await response.json();
  } catch {
    throw new ApiError("unreachable", "The console does not answer. Check that `fissile console` still runs.");
  }
  if (!response.ok) throw new ApiError((document as Failure).cause, (document as Failure).message);
  return document as T;
}

export function read<N extends keyof Reads>(
  namespace: string,
  name: N,
  given: Reads[N]["takes"],
  signal?: AbortSignal,
) {
  const pairs = Object.entries(given).flatMap(([key, value]) => (value ? [[key, String(value)]] : []));
  return request<Reads[N]["gives"]>(`/api/${namespace}/${name}?${new URLSearchParams(pairs)}`, { signal });
}

/** After an error it tries again, even where it would not poll. */
export function polling(seconds: Interval) {
  return (query: { state: { error: unknown } }) =>
    query.state.error ? RETRY_MS : (typeof seconds === "number" ? seconds : seconds()) * 1000 || false;
}

export function useRead<N extends keyof Reads>(
  name: N,
  given: Reads[N]["takes"],
  seconds: Interval,
  options: { enabled?: boolean; keepsPrevious?: boolean } = {},
) {
  const namespace = useNamespace();
  return useQuery<Reads[N]["gives"], ApiError>({
    queryKey: [namespace, name, given],
    queryFn: ({ signal }) => read(namespace, name, given, signal),
    refetchInterval: polling(seconds),
    enabled: options.enabled ?? true,
    placeholderData: options.keepsPrevious ? keepPreviousData : undefined,
  });
}

export function useWrite<N extends keyof Writes>(name: N) {
  const namespace = useNamespace();
  return useMutation<Writes[N]["gives"], ApiError, Writes[N]["takes"]>({
    mutationFn: (given) => request(`/api/${namespace}/${name}`, { method: "POST", body: JSON.stringify(given) }),
    onSettled: () => void client.invalidateQueries(),
    gcTime: 0,
  });
}

export function useSession() {
  return useRead("session", {}, 5);
}

const NO_RIGHTS: Rights = { edit: false, moveAliases: false, manageKeys: false, call: false };

export function useRights(): Rights {
  return useSession().data?.rights ?? NO_RIGHTS;
}
