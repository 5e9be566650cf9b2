// The work that calls started and that outlives their responses.
// A call only notes what it starts. Whether that has ended is found out when someone asks.
"use strict";

const { createHook } = require("node:async_hooks");
const { subscribe } = require("node:diagnostics_channel");
const net = require("node:net");
const { current } = require("./context");

const isReferenced = (handle) => handle.hasRef?.();
const isActive = (request, _, active) => active.has(request);
const kind = (name, isAlive) => ({ name, isAlive });

const FILE = kind("a file operation", isActive);
const BY_TYPE = new Map([
  ["Timeout", kind("a timer", (timer) => !timer._destroyed && timer.hasRef())],
  ["PROCESSWRAP", kind("a child process", isReferenced)],
  ["WORKER", kind("a worker thread", isReferenced)],
  ["FSREQCALLBACK", FILE],
  ["FSREQPROMISE", FILE],
  ["GETADDRINFOREQWRAP", kind("a DNS lookup", isActive)],
  ["TCPCONNECTWRAP", kind("a connection attempt", isActive)],
]);
const FETCH = kind("a fetch", (request) => !request.completed && !request.aborted);
const HTTP = kind("an HTTP request", (request) => !request.destroyed && !request.res?.complete);
// A pool's idle connection is no work. One that has had no reply since a call wrote to it is.
const QUERY = kind("a wait for a socket's reply", (socket, read) => !socket.destroyed && socket._handle?.hasRef?.() !== false && socket.bytesRead === read);
const PROMISE = kind("a promise given to waitUntil", (state) => !state.isSettled);

// Both are weak, or a call's body would live as long as its entry.
const entries = new WeakMap();
const noted = new Set();
let sweepAt = 1024;

function note(resource, kind, detail) {
  const call = current.getStore();
  if (!call?.response) return;
  const reference = entries.get(resource)?.reference ?? new WeakRef(resource);
  entries.set(resource, { reference, call, kind, detail });
  noted.add(reference);
  if (noted.size === sweepAt) setImmediate(alive); // By then this one is whole.
}

function alive() {
  const active = new Set(process._getActiveRequests());
  const found = [];
  for (const reference of noted) {
    const resource = reference.deref();
    const entry = resource && entries.get(resource);
    if (entry?.kind.isAlive(resource, entry.detail, active)) found.push({ resource, ...entry });
    else noted.delete(reference);
  }
  sweepAt = Math.max(1024, 2 * noted.size);
  return found;
}

function watch() {
  const init = (_id, type, _trigger, resource) => {
    if (type !== "PROMISE" && BY_TYPE.has(type)) note(resource, BY_TYPE.get(type));
  };
  createHook({ init, trackPromises: false }).enable();
  subscribe("undici:request:create", ({ request }) => note(request, FETCH));
  subscribe("http.client.request.start", ({ request }) => note(request, HTTP));
  const { write } = net.Socket.prototype;
  net.Socket.prototype.write = function (...given) {
    const isClient = !this.server && !this._isStdio;
    // `fetch` and `http` are followed by the request, as their sockets serve many.
    if (isClient && !this._httpMessage && !(typeof given[0] === "string" && / HTTP\/1\.1\r\n/.test(given[0].slice(0, 8192)))) note(this, QUERY, this.bytesRead);
    return write.apply(this, given);
  };
}

const pending = new Set();

function waitUntil(promise) {
  const state = { isSettled: false };
  pending.add(state);
  note(state, PROMISE);
  Promise.resolve(promise).catch(console.error).finally(() => (state.isSettled = pending.delete(state)));
}

const list = () => alive().filter(({ call }) => call.response.writableEnded || call.response.destroyed);

module.exports = { list, waitUntil, watch };
