// Calls a handler the way Fission's Node environment does, and sends what it gives back.
"use strict";

const { EventEmitter } = require("node:events");
const { Readable } = require("node:stream");
const { finished } = require("node:stream/promises");

const HINT_MS = 5000;
const HOW = "the handler must return { status, body, headers }";

// Names a value for the log, without its content.
function sketch(value) {
  if (value === null || value === undefined) return String(value);
  if (typeof value !== "object") return `a ${typeof value}`;
  return isPlain(value) ? `{ ${Object.keys(value).slice(0, 10).join(", ")} }` : `an instance of ${value.constructor?.name}`;
}

const isPlain = (value) => value instanceof Object && Object.getPrototypeOf(value) === Object.prototype;
const isStatus = (status) => Number.isInteger(status) && status >= 200 && status <= 999;

// What an arrow function gives back by the way, as it starts a pipe, a listener or a timer.
function isByProduct(value) {
  if (value instanceof Readable && !value.writable) return value.readableFlowing !== null || value.listenerCount("end") > 0;
  return value instanceof EventEmitter || typeof value?.unref === "function";
}

function streamOf(body) {
  if (body instanceof Readable) return body;
  if (body instanceof Blob) return Readable.fromWeb(body.stream());
  if (body instanceof ReadableStream) return Readable.fromWeb(body);
  if (body?.[Symbol.asyncIterator] || body?.[Symbol.toStringTag] === "Generator") return Readable.from(body);
  return typeof body?.pipe === "function" ? new Readable().wrap(body) : undefined;
}

function drained(response) {
  return new Promise((resolve) => {
    const done = () => resolve(void response.off("drain", done).off("close", done));
    response.on("drain", done).on("close", done);
  });
}

// Resolves when the stream's own code has ended, which may be long after its caller left.
async function pipe(stream, response) {
  const isOver = () => response.writableEnded || response.destroyed;
  const closed = finished(stream, { writable: false }).catch(() => {});
  response.once("close", () => stream.destroy());
  try {
    if (isOver()) return;
    for await (const chunk of stream) {
      if (isOver() || response.req.method === "HEAD") break;
      if (!response.write(chunk) && !isOver()) await drained(response);
    }
    if (!isOver()) response.end();
  } catch (error) {
    if (!isOver()) throw error;
  } finally {
    stream.destroy();
    await closed;
  }
}

async function send(response, status, body, headers) {
  if (!isStatus(status)) {
    throw new TypeError(`the status must be a number from 200 to 999, not ${typeof status === "number" ? status : sketch(status)}`);
  }
  response.status(status);
  if (!headers?.[Symbol.iterator]) response.set(headers ?? {});
  else for (const [name, value] of headers) /^set-cookie$/i.test(name) ? response.append(name, value) : response.set(name, value);
  if (typeof body?.then === "function") body = await body;
  if (body instanceof ArrayBuffer) body = Buffer.from(body);
  if (typeof body === "function" || typeof body === "symbol") throw new TypeError(`the body cannot be ${sketch(body)}`);
  const stream = streamOf(body);
  if (stream) await pipe(stream, response);
  else response.send(body);
}

// `fetch` has decoded the body that these headers describe.
function headersOf(result) {
  if (result[Symbol.toStringTag] !== "Response" || !result.url) return result.headers;
  return [...result.headers].filter(([name]) => !/^(content-(encoding|length)|transfer-encoding|connection)$/.test(name));
}

// Fission's environment leaves the caller waiting for a reply that it cannot use. Here only code that holds the
// response, and so can still answer, is waited for.
async function invoke(handler, call) {
  const { response } = call;
  let holdsResponse = false;
  const context = {
    request: response.req,
    get response() {
      holdsResponse = true;
      return response;
    },
  };

  function awaitAnswer(result, what) {
    if (response.headersSent) return void (call.isAwaited = true);
    // A callback of the handler's own may be the first to take the response.
    const mayAnswer = result === undefined ? holdsResponse || /\.response\b/.test(handler) : isByProduct(result);
    if (!mayAnswer || !(holdsResponse || handler.length)) {
      // Nothing ends a job well, where a web page has surely been forgotten.
      if (result === undefined && handler.length < 2 && response.req.headers["x-fission-invocation-depth"]) return void response.status(204).end();
      throw new TypeError(what);
    }
    call.isAwaited = true;
    const hint = () => response.headersSent || console.error(`${what}, or answer through context.response; still waiting`);
    const timer = setTimeout(hint, HINT_MS);
    response.once("close", () => clearTimeout(timer));
  }

  if (handler.length >= 2) {
    call.isAwaited = true;
    const callback = async (status, ...rest) => {
      if (status instanceof Error) throw status;
      if (status) await send(response, status, ...rest);
      else awaitAnswer(undefined, `the callback got the status ${status}; call it as callback(status, body, headers)`);
    };
    const promised = handler(context, (...reply) => void call.run(() => callback(...reply)));
    const result = typeof promised?.then === "function" ? await promised : undefined;
    if (response.headersSent || call.parts > 1 || !(isPlain(result) || Array.isArray(result) || typeof result === "string")) return;
    if (!isStatus(result.status)) throw new TypeError(`${HOW} or call its callback, but it returned ${sketch(result)}`);
    return send(response, result.status, result.body, result.headers);
  }
  const result = await handler(context);
  const isReply = result?.status && typeof result.status !== "function" && !response.headersSent;
  if (isReply) await send(response, result.status, result.body, headersOf(result));
  else awaitAnswer(result, `it returned ${sketch(result)}, but ${HOW}`);
}

module.exports = { headersOf, invoke, pipe };
