// Calls other functions of the namespace, and keeps state. docs/functions/sdk.md has the guide. Times are in seconds.
"use strict";

const { FissileError, TimeoutError, ask, sleep } = require("./requests");
const { State } = require("./state");

const POLL_MS = 30_000;
const CALLERS = /^((fissile_sdk\.)?(Call|Map)Error: (\d+ of \d+ calls failed; the first: )?\S+ failed( \(\S+\))?: )+/;

class CallError extends FissileError {
  constructor(name, reason, { code = "failed", status, invocationId = "", traceback = "", body = null }) {
    const cause = reason.replace(CALLERS, ""); // Down a long chain, the first cause is the one to keep.
    super(`${name} failed${invocationId && ` (${invocationId})`}: ${cause}`, code, status);
    Object.assign(this, { function: name, cause, invocationId, traceback, body });
  }
}

class MapError extends FissileError {
  constructor(results) {
    const errors = new Map([...results.entries()].filter(([, result]) => result instanceof FissileError));
    super(`${errors.size} of ${results.length} calls failed; the first: ${errors.values().next().value.message}`, "failed");
    Object.defineProperties(this, { results: { value: results }, errors: { value: errors } });
  }
}

const deadlineIn = (timeout) => performance.now() + (timeout ?? Infinity) * 1000;

async function post(name, value, { path = "/", headers, deadline }) {
  if (!/^[-.a-z0-9]{1,253}$/.test(name)) throw new TypeError(`${JSON.stringify(name)} is not the name of a function`);
  const [body, kind] = value instanceof Uint8Array ? [value, "application/octet-stream"] : [JSON.stringify(value ?? null), "application/json"];
  const target = `/v1/call/${name}/${encodeURI(path.replace(/^\//, "")).replaceAll("%25", "%").replaceAll("#", "%23")}`;
  const response = await ask("POST", target, { body, headers: { "content-type": kind, ...headers }, deadline });
  const { status, isPlatforms } = response;
  if (status < 300) return response;
  const [cause, traceback] = ["cause", "traceback"].map((key) => decodeURIComponent(response.headers[`x-fissile-${key}`] ?? ""));
  const { message, code } = isPlatforms ? response.error() : { message: `it responded ${status}` };
  const invocationId = response.headers["x-fission-invocation-id"];
  throw new CallError(name, cause || message, { code, status, invocationId, traceback, body: isPlatforms ? null : response.value });
}

async function call(name, value, { timeout, ...options } = {}) {
  return (await post(name, value, { ...options, deadline: deadlineIn(timeout) })).value;
}

async function spawn(name, value, { path, headers: given, delay, key } = {}) {
  const headers = { ...given, "X-Fission-Invoke-Mode": "async" };
  if (delay) headers["X-Fissile-Delay"] = delay.toFixed(3);
  if (key) headers["X-Fission-Dedup-Key"] = key.replace(/[^ -$&-~]+/g, encodeURIComponent);
  return new Invocation((await post(name, value, { path, headers })).value.invocationId);
}

async function map(name, values, { concurrency = 10, returnExceptions = false, ...options } = {}) {
  if (!(concurrency >= 1)) throw new RangeError("concurrency must be 1 or more");
  const [items, results] = [[...values], []];
  let next = 0;
  async function work() {
    while (next < items.length) {
      const index = next++;
      results[index] = await call(name, items[index], options).catch((error) => {
        if (error instanceof TimeoutError) return new CallError(name, error.message, { code: "timeout" });
        if (error instanceof FissileError) return error;
        next = items.length;
        throw error;
      });
    }
  }
  await Promise.all(Array.from({ length: Math.min(concurrency, items.length) }, work));
  if (!returnExceptions && results.some((result) => result instanceof FissileError)) throw new MapError(results);
  return results;
}

class Invocation {
  #path;

  constructor(id) {
    this.id = id;
    this.#path = `/v1/invocations/${encodeURIComponent(id.split("/").pop())}`;
  }

  async result({ timeout } = {}) {
    const deadline = deadlineIn(timeout);
    for (;;) {
      const began = performance.now();
      const wait = Math.min(Math.max(deadline - began, 0), POLL_MS);
      const response = await ask("GET", `${this.#path}/result?wait=${(wait / 1000).toFixed(3)}`);
      const state = response.headers["x-fissile-state"];
      if (!state) throw response.error();
      if (state === "succeeded") return response.value;
      if (state !== "queued" && state !== "running") throw await this.#failure(response, state);
      if (performance.now() >= deadline) throw new TimeoutError(`${this.id} is still ${state} after ${timeout} s`, "timeout");
      await sleep(Math.max(began + Math.min(wait, 500) - performance.now(), 0)); // A busy router ends a poll at once.
    }
  }

  status() {
    return this.#ask("GET");
  }

  async cancel() {
    try {
      return Boolean(await this.#ask("DELETE"));
    } catch (error) {
      if (error.code === "finished") return false;
      throw error;
    }
  }

  async #failure(response, code) {
    const found = await this.status();
    const about = { code, status: response.status, invocationId: this.id, traceback: found.history.at(-1)?.traceback };
    return new CallError(found.function, found.error ?? `it was ${code}`, { ...about, body: response.isPlatforms ? null : response.value });
  }

  async #ask(method) {
    const response = await ask(method, this.#path);
    if (response.status !== 200) throw response.error();
    return response.value;
  }
}

const state = new State();

module.exports = { call, spawn, map, state, State, Invocation, FissileError, CallError, MapError, TimeoutError };
