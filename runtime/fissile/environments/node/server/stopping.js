// An orderly stop: the app's close hooks, the code's own signal handlers, and then its `exit` hooks.
"use strict";

const background = require("./background");

// The agent allows 10 s, and the `exit` hooks come after this.
const GRACE_MS = 8000;

function cutBackground() {
  for (const { resource, kind, call } of background.list()) {
    console.error(`the worker is stopping, and cuts ${kind.name} that ${call.id ? `request ${call.id}` : "a call"} left running`);
    resource.unref?.();
  }
}

// `release` lets go of all that this server has open. Returns a function that removes the handlers.
function stopOnSignals(functions, release) {
  let isStopping = false;

  async function stop(signal) {
    if (isStopping) return;
    isStopping = true;
    const isHandled = process.listenerCount(signal) > 1;
    cutBackground();
    const deadline = setTimeout(() => {
      console.error(`the code is still running ${GRACE_MS / 1000} s after ${signal}, so it is ended`);
      process.exit(0);
    }, GRACE_MS);
    // The code's handlers run next. The process then ends as any does, when they exit or have nothing left to wait for.
    await null;
    await functions.close({ isHandled });
    if (!isHandled) process.exit(0);
    deadline.unref();
    release();
  }

  const signals = ["SIGTERM", "SIGINT"];
  for (const signal of signals) process.on(signal, stop);
  return () => signals.forEach((signal) => process.off(signal, stop));
}

module.exports = { stopOnSignals };
