// Decides what a module's export is, and whether the function's style can call it.
"use strict";

const net = require("node:net");
const { LoadError } = require("./errors");

const isFunction = (value) => typeof value === "function";
const sourceOf = (value) => Function.prototype.toString.call(value);
const isServer = (value) => value instanceof net.Server && value.listenerCount("request") > 0;

// The names of a function's parameters, as far as they are plain ones.
function parametersOf(source) {
  const list = /^[^(=]*\(([^)]*)\)/.exec(source)?.[1] ?? "";
  return list.split(",").map((parameter) => parameter.split("=")[0].trim());
}

// `(req, res)`, `(event, context)` and Fission's `(context, callback)` look alike, so what it does with them decides.
function kindOfFunction(value) {
  const source = sourceOf(value);
  if (/^class\b/.test(source)) return undefined;
  const [first, second = ""] = parametersOf(source);
  const uses = (name, how) => /^\w+$/.test(name) && new RegExp(`(?<![.\\w])${name}\\s*${how}`).test(source);
  if (uses(second, "\\(") || uses(first, "\\.(request|response)\\b")) return "handler";
  const returnsStatus = /(?<![.\w])status\s*[:,}]/.test(source);
  if (/^_?(req|request)?$/.test(first) && /^(res|response)$/.test(second) && (!returnsStatus || uses(second, "\\."))) {
    // As on Cloud Functions and Vercel, it may count on Express's request and response.
    const isParsed = uses(first, "\\.(body|rawBody|query|path|get)\\b") && !uses(first, "\\.\\w+\\s*=[^=]");
    return isParsed || uses(second, "\\.(status|send|sendStatus|sendFile|json|redirect|set|type)\\(") ? "route" : "listener";
  }
  if (/^_?event$/.test(first) && /^_?(context|ctx)$/.test(second) && /\bstatusCode\s*:/.test(source)) return "lambda";
  if (value[Symbol.for("plugin-meta")] || first === "fastify") return "plugin";
  return value.length > 1 || first.startsWith("...") ? "function" : "handler";
}

function kindOf(value) {
  if (isFunction(value?.handle) && isFunction(value.use) && isFunction(value)) return value.listen ? "express" : "router";
  if (isFunction(value)) return kindOfFunction(value);
  if (isServer(value)) return "server";
  if (value?.server instanceof net.Server && isFunction(value.ready) && isFunction(value.inject)) return "fastify";
  if (isFunction(value?.callback) && Array.isArray(value.middleware)) return "koa";
  if (isFunction(value?.fetch) && value.fetch !== globalThis.fetch) return "fetch";
  return undefined;
}

const APPS = ["express", "fastify", "koa", "fetch", "server", "listener", "route"];
const LAMBDA = { kinds: ["lambda", "handler", "function", "listener", "route"], names: ["handler"], what: "function" };
// The kinds that a style calls, and the exports that it tries after the default one.
const STYLES = {
  "": { kinds: ["handler", "function", ...APPS], names: [], what: "function" },
  app: { kinds: ["function", ...APPS], names: ["server", "app"], what: "app" },
  lambda: LAMBDA,
  "lambda-v1": LAMBDA,
};
const ADVICE = {
  handler: "a handler or a factory; deploy a handler with --style handler, and export what a factory returns",
  lambda: "an AWS Lambda handler; deploy it with --style lambda",
  router: "an Express router; export the app that uses it",
  plugin: "a Fastify plugin; export the instance that registers it, or start it with --command",
};

const exportOf = (exported, key) => exported[key] ?? exported.default?.[key];
const exportNames = (exported) => Object.keys({ ...exported, ...exported.default }).filter((key) => key !== "module.exports");

async function candidatesIn(exported, { name, fallback }, style) {
  if (!Object.hasOwn(STYLES, style)) throw new LoadError(`this server does not know the style ${style}`);
  const named = (key) => exportOf(exported, key);
  const { default: whole } = exported;
  const values = name ? [named(name)] : [isFunction(whole) && whole, whole?.default, named(fallback), whole, ...STYLES[style].names.map(named)];
  const found = [];
  for (const given of values) {
    const value = given instanceof Promise ? await given : given;
    if (kindOf(value)) found.push({ value, kind: kindOf(value) });
  }
  return found;
}

const choose = (candidates, style) => candidates.find(({ kind }) => STYLES[style].kinds.includes(kind));
const isApp = (kind, style) => style === "app" || (style === "" && APPS.includes(kind));

function refusal(exported, candidates, name, style) {
  const subject = name ? `the export ${name}` : "the code's export";
  if (candidates.length) return new LoadError(`${subject} looks like ${ADVICE[candidates[0].kind] ?? "an app; deploy it with --style app"}`);
  const { what } = STYLES[style];
  const names = exportNames(exported).filter((key) => kindOf(exportOf(exported, key)));
  return new LoadError(
    `the code exports no ${name ? `${what} ${name}` : `default ${what}`} (it exports ${names.join(", ") || "no function"})` +
      `${style === "app" && !name ? ", and starts no server" : ""}; export one, name one as FILE.EXPORT with --entry, or start a server with --command`,
  );
}

module.exports = { candidatesIn, choose, isApp, refusal };
