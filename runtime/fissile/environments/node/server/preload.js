// Runs first in each Node process of a start command. The server on $PORT takes calls only from this machine's
// agent, and sees the scheme and the client that the router saw.
"use strict";

const fs = require("node:fs");
const net = require("node:net");
const { showPeer } = require("./forwarded");

const EVERYWHERE = [undefined, null, "", "0.0.0.0", "::"];
const EVENTS = new Set(["request", "upgrade", "checkContinue"]);
const { listen } = net.Server.prototype;
const { PORT } = process.env;
const serving = new WeakSet();

function showPeers(server) {
  if (serving.has(server)) return;
  serving.add(server);
  const { emit } = server;
  server.emit = function (event, ...given) {
    if (EVENTS.has(event)) showPeer(given[0]);
    return emit.call(this, event, ...given);
  };
}

net.Server.prototype.listen = function (...given) {
  const [first, second] = given;
  const options = typeof first === "object" ? first : { port: first, host: typeof second === "string" ? second : undefined };
  if (!PORT || Number(options?.port) !== Number(PORT)) return listen.apply(this, given);
  const host = EVERYWHERE.includes(options.host) ? "127.0.0.1" : options.host;
  showPeers(this);
  const backlog = options.backlog ?? given.slice(1).find((value) => typeof value === "number");
  return listen.call(this, { ...options, host, backlog, ipv6Only: false }, ...given.filter((value) => typeof value === "function"));
};

const main = process.argv[1] ?? "";
if (fs.existsSync(`${main}.map`) || fs.existsSync(`${main}.js.map`)) process.setSourceMapsEnabled(true);
