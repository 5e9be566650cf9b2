// Runs npm, Yarn or pnpm. A version that the builder lacks is installed by npm, from the build's own registry.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const { spawnSync } = require("node:child_process");
const { BuildError } = require("./project");

// A lock file names a public registry as `registry.DOMAIN`. One that the settings name is the user's own.
function withRegistry(lock, registry) {
  const files = [".npmrc", ".yarnrc"].filter(fs.existsSync).map((file) => fs.readFileSync(file, "utf8"));
  const own = [...files, ...Object.entries(process.env).filter(([name]) => /@.*registry$/i.test(name)).flat()].join();
  return lock.replace(/https:\/\/(registry\.\w+\.\w+)\//g, (url, host) => (own.includes(host) ? url : registry));
}

function run([program, ...words], failure, options = {}) {
  const { status, error, stdout } = spawnSync(program, words, { stdio: ["ignore", "inherit", "inherit"], encoding: "utf8", ...options });
  if (status !== 0) throw new BuildError(error ? `${failure}: ${error.message}` : failure);
  return stdout;
}

// Runs `action` while the file holds other text.
function withEdited(file, edit, action) {
  const saved = fs.readFileSync(file);
  fs.writeFileSync(file, edit(saved.toString()));
  try {
    action();
  } finally {
    fs.writeFileSync(file, saved);
  }
}

const npmRegistry = () => run(["npm", "config", "get", "registry", "--workspaces=false"], "npm cannot read its settings", { stdio: ["ignore", "pipe", "inherit"] }).trim();
const setDefaults = (variables) => Object.entries(variables).forEach(([name, value]) => (process.env[name] ??= value));
const setting = (name) => process.env[`npm_config_${name}`] ?? process.env[`NPM_CONFIG_${name.toUpperCase()}`];
const given = (variables) => Object.fromEntries(Object.entries(variables).filter(([, value]) => value));

function configureNpm(cache, isFresh) {
  const { env } = process;
  Object.assign(env, { npm_config_audit: "false", npm_config_fund: "false", npm_config_update_notifier: "false", npm_config_cache: path.join(cache, "npm") });
  env.npm_config_omit_lockfile_registry_resolved = "true"; // A private registry's address stays out of the archive.
  if (isFresh) env.npm_config_prefer_online = "true";
  // The variables of Fission's builder.
  if (env.NPM_TOKEN && env.NPM_REGISTRY) env[`npm_config_//${env.NPM_REGISTRY.replace(/\/$/, "")}/:_authToken`] = env.NPM_TOKEN;
}

// Yarn 1 and pnpm 10 take a registry's credentials only from a file. This one is outside the result.
function writeCredentials(scratch, { alwaysAuth }) {
  const entries = Object.entries(process.env).filter(([name]) => /^npm_config_\/\//i.test(name));
  if (!entries.length) return;
  const lines = entries.flatMap(([name, value]) => {
    const key = name.slice("npm_config_".length);
    return [`${key}=${JSON.stringify(value)}`, ...(alwaysAuth ? [`${key.replace(/[^:]*$/, "always-auth")}=true`] : [])];
  });
  const own = setting("userconfig") ?? path.join(os.homedir(), ".npmrc");
  const file = path.join(scratch, "npmrc");
  fs.writeFileSync(file, [fs.existsSync(own) ? fs.readFileSync(own, "utf8") : "", ...lines, ""].join("\n"), { mode: 0o600 });
  delete process.env.NPM_CONFIG_USERCONFIG;
  process.env.npm_config_userconfig = file;
}

// Puts it first on PATH, where the project's own scripts find it too.
function provide(name, release, cache, scratch) {
  const folder = path.join(cache, "tools", `${release.replace("/", "+")}-${process.arch}`);
  if (!fs.existsSync(folder)) {
    console.log(`installing ${release}`);
    fs.mkdirSync(path.dirname(folder), { recursive: true });
    const draft = fs.mkdtempSync(`${folder}-`);
    const settings = fs.existsSync(".npmrc") ? path.resolve(".npmrc") : undefined; // It may name the only registry in reach.
    const cwd = fs.mkdtempSync(path.join(scratch, "tool-"));
    fs.writeFileSync(path.join(cwd, "package.json"), "{}");
    if (settings) fs.copyFileSync(settings, path.join(cwd, ".npmrc"));
    try {
      run(["npm", "install", "--loglevel=error", "--engine-strict", release], `${release} cannot be installed for Node ${process.version}; check packageManager in package.json`, { cwd });
      run(["cp", "-pPR", path.join(cwd, "node_modules"), draft], `${name} cannot be saved`);
      fs.renameSync(draft, folder);
    } catch (error) {
      fs.rmSync(draft, { recursive: true, force: true });
      if (!fs.existsSync(folder)) throw error; // Otherwise another build was first.
    }
  }
  process.env.PATH = [path.join(folder, "node_modules", ".bin"), process.env.PATH].join(path.delimiter);
}

function npm({ version, lock, isVendored }, _cache, read) {
  return {
    release: version && `npm@${version}`,
    // A lock from npm 6 or --legacy-peer-deps lacks peers. `npm ci` takes it only with that flag, which it does not record.
    configure() {
      const text = lock && !isVendored ? read(lock) : "";
      if (/"peer": *true/.test(text) || !/"peerDependencies"|"lockfileVersion": *1\b/.test(text)) return;
      if (spawnSync("npm", ["ci", "--dry-run", "--ignore-scripts"], { stdio: "ignore" }).status) process.env.npm_config_legacy_peer_deps = "true";
    },
    install: (withDev) => ["npm", lock && !isVendored ? "ci" : "install", withDev ? "--include=dev" : "--omit=dev"],
    script: (name) => ["npm", "run", ...(name === "build" ? [] : ["--ignore-scripts"]), name],
    prune: ["npm", "prune", "--omit=dev", "--no-save", "--ignore-scripts", "--prefer-offline"],
  };
}

function yarnClassic({ version, lock }, cache) {
  const flags = ["--non-interactive", lock ? "--frozen-lockfile" : "--no-lockfile"];
  let registry;
  return {
    release: `yarn@${version}`,
    configure(scratch) {
      writeCredentials(scratch, { alwaysAuth: true }); // Otherwise it sends them only for scoped packages.
      registry = npmRegistry().replace(/\/?$/, "/");
      setDefaults({ YARN_CACHE_FOLDER: path.join(cache, "yarn"), YARN_DISABLE_SELF_UPDATE_CHECK: "true", YARN_IGNORE_ENGINES: "true" });
      if (!(fs.existsSync(".yarnrc") && /^"?registry\b/m.test(fs.readFileSync(".yarnrc", "utf8")))) setDefaults({ YARN_REGISTRY: registry });
    },
    // npm takes the public registry in a lock file to mean the configured one. Yarn does not.
    around: (action) => (lock ? withEdited(lock, (text) => withRegistry(text, registry), action) : action()),
    install: (withDev) => ["yarn", "install", ...flags, `--production=${!withDev}`],
    script: (name) => ["yarn", "run", name],
    prune: ["yarn", "install", ...flags, "--production=true", "--prefer-offline"],
  };
}

function yarnBerry({ version, lock }, cache, read) {
  const own = read(".yarnrc.yml") ?? "";
  const state = path.resolve("node_modules", ".install-state.gz");
  return {
    release: `@yarnpkg/cli-dist@${version}`,
    configure() {
      const { env } = process;
      // Plug'n'Play would need its loader in the server, and its archives from the builder's cache.
      if (!/^nodeLinker: *["']?pnpm/m.test(own)) env.YARN_NODE_LINKER = "node-modules";
      setDefaults({ YARN_GLOBAL_FOLDER: path.join(cache, "berry"), YARN_INSTALL_STATE_PATH: state, YARN_ENABLE_TELEMETRY: "0" });
      if (!fs.existsSync(".yarn/cache")) setDefaults({ YARN_ENABLE_GLOBAL_CACHE: "1" });
      // It reads none of npm's settings.
      setDefaults(given({ YARN_HTTPS_PROXY: env.HTTPS_PROXY ?? env.https_proxy, YARN_HTTP_PROXY: env.HTTP_PROXY ?? env.http_proxy }));
      if (/^npmRegistryServer:/m.test(own) || env.YARN_NPM_REGISTRY_SERVER) return;
      const registry = new URL(setting("registry") ?? npmRegistry());
      const token = env[`npm_config_//${registry.host}${registry.pathname.replace(/\/?$/, "/")}:_authToken`];
      const ident = registry.username && decodeURIComponent(`${registry.username}:${registry.password}`);
      const server = registry.origin + registry.pathname.replace(/\/$/, "");
      setDefaults(given({ YARN_NPM_REGISTRY_SERVER: server, YARN_NPM_AUTH_TOKEN: token, YARN_NPM_AUTH_IDENT: ident, YARN_NPM_ALWAYS_AUTH: (token || ident) && "1" }));
      if (registry.protocol === "http:") setDefaults({ YARN_UNSAFE_HTTP_WHITELIST: registry.hostname });
    },
    // Only a full install checks the lock file.
    installsAll: true,
    install: () => {
      process.env.YARN_ENABLE_IMMUTABLE_INSTALLS = lock ? "1" : "0";
      return ["yarn", "install", ...(lock ? ["--immutable"] : [])];
    },
    script: (name) => ["yarn", "run", name],
    prune: parseInt(version) >= 4 || own.includes("plugin-workspace-tools") ? ["yarn", "workspaces", "focus", "--all", "--production"] : undefined,
    leftovers: [state],
  };
}

function pnpm({ version, lock, manifest }, cache, read) {
  const flags = [lock ? "--frozen-lockfile" : "--no-frozen-lockfile", "--reporter=append-only"];
  return {
    release: `pnpm@${version}`,
    configure(scratch) {
      writeCredentials(scratch, { alwaysAuth: false });
      const settings = {
        store_dir: path.join(cache, "pnpm"),
        cache_dir: path.join(cache, "pnpm-metadata"),
        package_import_method: "clone-or-copy", // A hard link would let a script change the store.
        extend_node_path: "false", // It would name the builder's folder.
        confirm_modules_purge: "false",
        verify_deps_before_run: "false",
      };
      // pnpm 9 writes the same lock file as 10, and runs every dependency's install script.
      const hasRule = /BuiltDependencies|allowBuilds/i.test([JSON.stringify(manifest.pnpm), read("pnpm-workspace.yaml"), read(".npmrc")].join());
      if (!manifest.packageManager && !hasRule) settings.dangerously_allow_all_builds = "true";
      // From version 11 on, it has variables of its own. npm warns of those that it does not know.
      const prefix = parseInt(version) >= 11 ? "pnpm_config_" : "npm_config_";
      for (const [name, value] of Object.entries(process.env)) if (/^npm_config_/i.test(name)) setDefaults({ [prefix + name.slice(11).replace(/^\w+$/, (key) => key.toLowerCase())]: value });
      for (const name in settings) setDefaults({ [prefix + name]: settings[name] });
    },
    install: (withDev) => ["pnpm", "install", ...flags, ...(withDev ? [] : ["--prod"])],
    script: (name) => ["pnpm", "run", name],
    prune: ["pnpm", "install", ...flags, "--prod", "--prefer-offline"],
    leftovers: [".modules.yaml", ".pnpm-workspace-state.json", ".pnpm-workspace-state-v1.json"].map((name) => path.join("node_modules", name)),
  };
}

// The commands of a manager. `leftovers` are files that differ from build to build, which only the manager reads.
function describeManager(choice, cache, read) {
  const yarn = parseInt(choice.version) > 1 ? yarnBerry : yarnClassic;
  return { configure() {}, around: (action) => action(), leftovers: [], ...{ npm, pnpm, yarn }[choice.name](choice, cache, read) };
}

module.exports = { configureNpm, describeManager, provide, run, setting, withEdited };
