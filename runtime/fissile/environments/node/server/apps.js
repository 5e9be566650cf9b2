// Gives an exported app the raw request, as its own server would.
"use strict";

const { showMount, showPeer } = require("./forwarded");

async function adapt({ value, kind }) {
  switch (kind) {
    case "fastify":
      await value.ready();
      return { server: value.server, close: () => value.close() };
    case "server":
      return { server: value };
    case "koa":
      return { listener: value.callback() };
    case "fetch":
      return { listener: require("./fetch").toListener(value) };
    default:
      return { listener: value };
  }
}

// `started` holds the servers whose `listen` the code has called, and may grow.
async function makeApp(chosen, started, { isForwarded }) {
  const { server: exported, listener, close } = await adapt(chosen);
  // WebSocket libraries attach to the server around an app, and Socket.IO also takes over its requests.
  const wraps = (server) => server.listenerCount("upgrade") > 0 || server.listeners("request").includes(listener);
  const findServer = () => exported ?? started.find(wraps);

  function show(request) {
    showPeer(request, { trustsClient: isForwarded });
    if (isForwarded) showMount(request);
  }

  return {
    needsExpress: chosen.kind === "route",
    async serve(request, response) {
      show(request);
      const closed = new Promise((resolve) => response.once("close", resolve));
      const server = findServer();
      await (server ? server.emit("request", request, response) : listener(request, response));
      if (!response.destroyed) await closed;
    },
    takesUpgrades: () => findServer()?.listenerCount("upgrade") > 0,
    upgrade(request, socket, head) {
      show(request);
      findServer().emit("upgrade", request, socket, head);
    },
    // Code that handles the signal closes its own servers.
    async close({ isHandled }) {
      if (close) return close();
      const servers = isHandled ? [] : [...new Set([exported, ...started])].filter((server) => server?.listening);
      await Promise.all(servers.map((server) => new Promise((resolve) => server.close(resolve))));
    },
  };
}

module.exports = { makeApp };
