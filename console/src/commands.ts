// A test request as a command for a POSIX shell.
import type { Route, TestRequest } from "./types";

export function quoted(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

const GUARDS: Record<string, string> = {
  apikey: '-H "X-API-Key: $API_KEY"',
  jwt: '-H "Authorization: Bearer $TOKEN"',
};

function headersOf(test: Required<TestRequest>): string[] {
  return test.headers
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
}

/** Null unless a route would give the function that same request. */
export function asCurl(test: Required<TestRequest>, routes: Route[]): string | null {
  const [subpath = "", ...query] = test.path.split("?");
  const path = subpath.replace(/^\/*/, "/").replace(/^\/$/, "");
  const target = test.alias ? `${test.name}:${test.alias}` : test.name;
  for (const route of routes) {
    const base = route.url.replace(/\/$/, "");
    const own = base.replace(/^https?:\/\/[^/]*/, "");
    const isSame = route.keepsPrefix ? path.startsWith(own) : route.isPrefix || (!path && !own.includes("{"));
    const takes = route.methods.includes("*") || route.methods.includes(test.method);
    if (!(isSame && takes && route.targets[target] === 100)) continue;
    const url = (route.keepsPrefix ? base + path.slice(own.length) : path ? base + path : route.url).concat(
      query.length ? `?${query.join("?")}` : "",
    );
    const headers = headersOf(test).concat(test.isAsync ? ["X-Fission-Invoke-Mode: async"] : []);
    // Otherwise curl would say that the body is a form.
    if (test.body && !headers.some((one) => /^content-type:/i.test(one))) headers.push("Content-Type:");
    const words = [
      "curl",
      test.method === "HEAD" ? "--head" : test.method === "GET" && !test.body ? "" : `-X ${test.method}`,
      quoted(
        url.replace(/[^\w\-.~:/?@!$&'()*+,;=%]/gu, encodeURIComponent).replace(/^(https?:\/\/)%5B(.*?)%5D/, "$1[$2]"),
      ),
      GUARDS[route.auth] ?? "",
      ...headers.map((one) => `-H ${quoted(one)}`),
      test.body && `--data-raw ${quoted(test.body)}`,
    ];
    return words.filter(Boolean).join(" ");
  }
  return null;
}

/** The flags that make the CLI work where the console does. */
export function targetFlags(namespace: string, context: string): string {
  const flags = [
    context && `--kube-context ${quoted(context)}`,
    (context || namespace !== "default") && `-n ${namespace}`,
  ];
  return flags.map((one) => (one ? ` ${one}` : "")).join("");
}

export function asFnTest(test: Required<TestRequest>, flags: string): string {
  const words = [
    `fissile fn test --name ${test.name}${flags}`,
    test.alias && `--alias ${test.alias}`,
    test.method !== "GET" && `--method ${test.method}`,
    test.path && `--subpath=${quoted(test.path)}`,
    ...headersOf(test).map((one) => `--header=${quoted(one)}`),
    test.body && `--body=${quoted(test.body)}`,
    test.isAsync && "--async",
  ];
  return words.filter(Boolean).join(" ");
}
