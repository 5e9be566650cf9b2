// Whose code is running: a call, or on a shared worker a function's import. Both have the function's `folder`.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");

module.exports = { current: new AsyncLocalStorage() };
