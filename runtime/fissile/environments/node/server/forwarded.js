// Shows an app the scheme, the client and the mount path that the router saw, where a real server would have them.
"use strict";

const net = require("node:net");

const latest = new WeakMap();

// A socket that keeps showing this peer.
function viewOf(socket, peer) {
  return new Proxy(socket, {
    get(_, key) {
      const value = Object.hasOwn(peer, key) ? peer[key] : socket[key];
      return typeof value === "function" && key !== "constructor" ? value.bind(socket) : value;
    },
  });
}

// Every framework reads these from the socket, so none needs to trust a proxy.
function showPeer(request, { trustsClient = true } = {}) {
  const { socket, headers } = request;
  const claimed = trustsClient ? headers["x-forwarded-for"]?.split(",", 1)[0].trim() : undefined;
  const remoteAddress = net.isIP(claimed) ? claimed : "127.0.0.1";
  const encrypted = headers["x-forwarded-proto"] === "https" || undefined;
  const peer = { remoteAddress, remoteFamily: `IPv${net.isIP(remoteAddress)}`, encrypted };
  const last = latest.get(socket);
  // Callers share the connection, and an earlier one's code may still be running.
  const earlier = last?.request.deref();
  if (earlier) earlier.socket = earlier.client = viewOf(socket, last.peer);
  latest.set(socket, { peer, request: new WeakRef(request) });
  if (last) return;
  for (const key in peer) Object.defineProperty(socket, key, { get: () => latest.get(socket).peer[key], configurable: true });
}

// As Express does for an app that is mounted in another. Fastify and Connect read `originalUrl` too.
function showMount(request) {
  const prefix = request.headers["x-forwarded-prefix"];
  if (!prefix) return;
  request.baseUrl = prefix;
  request.originalUrl = prefix + request.url;
}

module.exports = { showMount, showPeer };
