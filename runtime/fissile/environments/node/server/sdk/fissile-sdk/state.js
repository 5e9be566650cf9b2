// A function's key-value state. Values are JSON, and `ttl` is in seconds.
"use strict";

const { ask, sleep } = require("./requests");

const VERSION = "x-fission-state-version";

function pathOf(key) {
  if (typeof key !== "string" || !key) throw new TypeError("a key must be a string, and not empty");
  return `/${encodeURIComponent(key).replaceAll(".", "%2E")}`;
}

const expiry = (ttl) => (ttl === undefined ? {} : { "X-Fission-State-TTL": ttl.toFixed(6) });

class State {
  #query;

  // A script names the function whose state it wants.
  constructor(name) {
    this.#query = name ? { function: name } : {};
  }

  async get(key, fallback) {
    return (await this.entry(key, fallback)).value;
  }

  async entry(key, fallback) {
    const response = await this.#ask("GET", pathOf(key), { allowed: "not_found" });
    if (response.status === 404) return { value: fallback, version: 0 };
    const version = Number(response.headers[VERSION]);
    try {
      return { value: JSON.parse(response.body), version };
    } catch {
      response.headers["content-type"] = "text/plain"; // The HTTP API and the CLI store any bytes.
      return { value: response.value, version };
    }
  }

  set(key, value, { ttl } = {}) {
    return this.#put(key, value, expiry(ttl));
  }

  async compareAndSwap(key, version, value, { ttl } = {}) {
    return Boolean(await this.#put(key, value, { ...expiry(ttl), "If-Match": version }));
  }

  async update(key, change, fallback, options) {
    for (let pause = 4; ; pause = Math.min(pause * 2, 250)) {
      const entry = await this.entry(key, structuredClone(fallback));
      const value = await change(entry.value);
      if (await this.compareAndSwap(key, entry.version, value, options)) return value;
      await sleep(pause * Math.random());
    }
  }

  async increment(key, by = 1, { ttl } = {}) {
    const response = await this.#ask("POST", `${pathOf(key)}/increment`, { body: JSON.stringify({ by }), headers: expiry(ttl) });
    return response.value.value;
  }

  async delete(key) {
    await this.#ask("DELETE", pathOf(key), {});
  }

  async keys(prefix = "") {
    const keys = [];
    let cursor = "";
    do {
      const page = (await this.#ask("GET", "", { query: { prefix, cursor, limit: 1000 } })).value;
      keys.push(...page.keys);
      cursor = page.cursor;
    } while (cursor);
    return keys;
  }

  async #put(key, value, headers) {
    const response = await this.#ask("PUT", pathOf(key), { body: JSON.stringify(value ?? null), headers, allowed: "version_conflict" });
    return Number(response.headers[VERSION] ?? 0);
  }

  async #ask(method, path, { query, allowed, ...options }) {
    const response = await ask(method, `/v1/state${path}?${new URLSearchParams({ ...this.#query, ...query })}`, options);
    if (response.status >= 300 && response.error().code !== allowed) throw response.error();
    return response;
  }
}

module.exports = { State };
