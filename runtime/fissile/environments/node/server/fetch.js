// Serves an app that has `fetch(request, env, context)`, such as Hono's.
"use strict";

const { Readable } = require("node:stream");
const { waitUntil } = require("./background");
const { headersOf, pipe } = require("./replies");

const CONTEXT = { waitUntil, passThroughOnException() {} };

function toRequest(incoming, outgoing) {
  const { method, rawHeaders, socket, url } = incoming;
  const headers = new Headers();
  for (let at = 0; at < rawHeaders.length; at += 2) headers.append(rawHeaders[at], rawHeaders[at + 1]);
  const left = new AbortController();
  outgoing.once("close", () => outgoing.writableFinished || left.abort());
  // Read on demand, so that Node still discards a body that the app ignores.
  let chunks;
  const source = {
    async pull(stream) {
      const { done, value } = await (chunks ??= incoming.iterator({ destroyOnReturn: false })).next();
      done ? stream.close() : stream.enqueue(value);
    },
  };
  outgoing.once("finish", () => chunks?.return().then(() => incoming.resume()));
  const body = method === "GET" || method === "HEAD" ? null : new ReadableStream(source, { highWaterMark: 0 });
  const origin = `${socket.encrypted ? "https" : "http"}://${incoming.headers.host ?? "localhost"}`;
  return new Request(origin + url, { method, headers, body, duplex: "half", signal: left.signal });
}

function toListener(app) {
  const variables = { ...process.env };
  return async (incoming, outgoing) => {
    let request;
    try {
      request = toRequest(incoming, outgoing);
    } catch {
      return void outgoing.writeHead(400).end("the Fetch API cannot represent this request's method, host or path\n");
    }
    // Hono's helpers for Node look for the last two.
    const result = await app.fetch(request, { ...variables, incoming, outgoing }, CONTEXT);
    if (outgoing.headersSent) return;
    if (!Number.isInteger(result?.status) || !result.headers?.[Symbol.iterator]) throw new TypeError("fetch must return a Response");
    outgoing.statusCode = result.status;
    for (const [name, value] of headersOf(result)) outgoing.appendHeader(name, value);
    if (!result.body) return void outgoing.end();
    if (result.headers.get("content-type")?.startsWith("text/event-stream")) outgoing.flushHeaders();
    await pipe(Readable.fromWeb(result.body), outgoing);
  };
}

module.exports = { toListener };
