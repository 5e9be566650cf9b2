// Requests to the API, over the worker's socket or that of `fissile exec`.
"use strict";

const http = require("node:http");
const { setTimeout: sleep } = require("node:timers/promises");

const RETRY_MS = 60_000; // With a platform that has no room, or is restarting.
const INHERITED = [
  ...["x-fission-request-id", "x-fission-invocation-depth", "x-fissile-callers", "x-fission-function-name"],
  ...["x-fissile-log-id", "traceparent", "tracestate", "baggage"],
];

class FissileError extends Error {
  constructor(message, code = "", status = 0) {
    super(message);
    Object.assign(this, { code, status });
  }

  get name() {
    return this.constructor.name;
  }
}

class TimeoutError extends FissileError {}

function socketPath() {
  const { FISSILE_API_SOCKET: path, FISSILE_SOCKET_DIR: folder } = process.env;
  if (path || folder) return path || `${folder}/api.sock`;
  throw new FissileError("outside a worker, run the script with `fissile exec -- node SCRIPT`", "unreachable");
}

// The built-in server knows which call this code runs for. Under any other, the worker's agent works it out.
function lineage() {
  const call = globalThis[Symbol.for("fissile.call")]?.();
  if (!call) return {};
  const found = INHERITED.filter((name) => call.headers[name]).map((name) => [name, call.headers[name]]);
  return { ...Object.fromEntries(found), "x-fissile-call": call.token ?? "" };
}

class Response {
  constructor({ statusCode, headers }, body) {
    Object.assign(this, { status: statusCode, headers, body, isPlatforms: "x-fissile-error" in headers });
  }

  // JSON and text are decoded.
  get value() {
    const [kind, charset] = (this.headers["content-type"] ?? "").toLowerCase().split(/ *;.*?(?:charset="?([^";]+)|$)/);
    if (this.status === 204 || (!this.body.length && !/^(text\/|application\/octet-stream)/.test(kind))) return null;
    try {
      if (/[/+]json$/.test(kind)) return JSON.parse(this.body.toString().replace(/^\ufeff/, ""));
      if (kind.startsWith("text/") || !kind) return new TextDecoder(charset, { fatal: true }).decode(this.body);
    } catch {
      // It is not what it says.
    }
    return this.body;
  }

  error() {
    const { error, message, code, component } = this.value ?? {};
    return new FissileError(error ?? message ?? `the platform responded ${this.status}`, code ?? component, this.status);
  }
}

function send(method, path, body, headers, deadline) {
  const signal = deadline === Infinity ? undefined : AbortSignal.timeout(Math.max(Math.ceil(deadline - performance.now()), 1));
  return new Promise((resolve, reject) => {
    const fail = (error) => {
      if (signal?.aborted) reject(new TimeoutError("no reply came within the timeout", "timeout"));
      else reject(new FissileError(`the platform's socket gave no reply: ${error.code}`, "unreachable"));
    };
    const request = http.request({ socketPath: socketPath(), agent: false, method, path, headers, signal }, (response) => {
      const parts = [];
      response.on("data", (part) => parts.push(part)).on("error", fail);
      response.on("end", () => resolve(new Response(response, Buffer.concat(parts))));
    });
    request.on("error", fail).end(body);
  });
}

function mayRepeat(method, response) {
  if (!response.isPlatforms || "x-fissile-state" in response.headers) return false; // That is a stored result.
  if (["no_reply", "capability_unavailable"].includes(response.error().code)) return method === "GET" && [502, 503].includes(response.status);
  // A 429 that asks for more than a second is a backlog at its limit, which the caller must hear of.
  return [429, 503].includes(response.status) && response.headers["retry-after"] === "1";
}

// It tries again only what the platform has surely not begun, or what changes nothing.
async function ask(method, path, { body, headers, deadline = Infinity } = {}) {
  const [all, giveUp] = [{ ...lineage(), ...headers }, Math.min(performance.now() + RETRY_MS, deadline)];
  for (let pause = 50; ; pause = Math.min(pause * 2, 2000)) {
    const response = await send(method, path, body, all, deadline);
    if (!mayRepeat(method, response) || performance.now() + pause > giveUp) return response;
    await sleep(pause * (1 - Math.random() / 2));
  }
}

module.exports = { FissileError, TimeoutError, ask, sleep };
