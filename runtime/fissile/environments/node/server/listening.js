// An app that calls `listen` opens no port. Its server behaves as if it had, and gets the calls from ours.
"use strict";

const http = require("node:http");
const net = require("node:net");
const { setTimeout: sleep } = require("node:timers/promises");

const WAIT_MS = 60_000;
// Node does not report all work, such as a hash in its thread pool.
const QUIET_MS = 1000;
const { listen } = net.Server.prototype;

function pretend(server, given) {
  const options = typeof given[0] === "object" ? given[0] : { port: given[0], host: given[1] };
  const host = net.isIP(options?.host) ? options.host : "127.0.0.1";
  const address = { address: host, family: `IPv${net.isIP(host)}`, port: Number(options?.port) || 0 };
  const undo = () => ["address", "close", "listening"].forEach((name) => delete server[name]);
  Object.defineProperty(server, "listening", { value: true, configurable: true });
  server.address = () => address;
  server.close = (done) => {
    undo();
    if (done) server.once("close", done);
    return server.close();
  };
  if (typeof given.at(-1) === "function") server.once("listening", given.at(-1));
  process.nextTick(() => server.emit("listening"));
  return undo;
}

const isHttp = (server) => server instanceof http.Server || server.listenerCount("request") > 0;
const asksForAnyPort = ([first]) => !first || typeof first === "function" || (typeof first === "object" && !first.port);

class Listening {
  servers = [];
  #held = [];

  // A handler may start a server of its own, and need the port that the system chose.
  constructor({ leavesAnyPort }) {
    const held = this.#held;
    const { servers } = this;
    net.Server.prototype.listen = function (...given) {
      if (!isHttp(this) || (leavesAnyPort && asksForAnyPort(given))) return listen.apply(this, given);
      held.push({ server: this, given, undo: pretend(this, given) });
      servers.push(this);
      return this;
    };
  }

  // For code that turns out not to be an app.
  release() {
    net.Server.prototype.listen = listen;
    for (const { server, given, undo } of this.#held.splice(0)) {
      if (!server.listening) continue;
      undo();
      server.listen(...given.filter((value) => typeof value !== "function"));
    }
  }

  // An app may listen only once it has reached its database. `isStarting` says whether its code still has work.
  async first(isStarting) {
    const began = Date.now();
    for (let busy = began; !this.servers.length && Date.now() < Math.min(busy + QUIET_MS, began + WAIT_MS); await sleep(10)) {
      if (isStarting()) busy = Date.now();
    }
    return this.servers[0];
  }
}

module.exports = { Listening };
