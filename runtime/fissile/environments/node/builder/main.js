// Builds the project in the working folder: installs what is locked, runs its build script, and prunes.
"use strict";

const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const sets = require("./sets");
const { configureNpm, describeManager, provide, run, withEdited } = require("./managers");
const { BuildError, HOOKS, chooseManager, hooksOf, mayNeedToStart, neededToStart, parseManifest, startWords } = require("./project");

const read = (file) => (fs.statSync(file, { throwIfNoEntry: false })?.isFile() ? fs.readFileSync(file, "utf8").replace(/^\uFEFF/, "") : undefined);

// Whether an install's result depends on the project's source too, so that it cannot be kept.
function installsSource({ name, lock }) {
  const manifests = sets.inputs().filter((file) => path.basename(file) === "package.json");
  const runsScripts = (file) => file !== "package.json" && new RegExp(`"(${HOOKS.join("|")})"\\s*:`).test(read(file));
  // npm links a local folder, and the others copy it.
  const namesFolder = (file) => (file === lock ? /[@ ]file:|@\.\.?\// : /"file:|"injected"/).test(read(file));
  const copiesFolders = name !== "npm" && [...manifests, lock].filter(Boolean).some(namesFolder);
  return fs.existsSync("binding.gyp") || copiesFolders || manifests.some(runsScripts);
}

function build(scratch) {
  const manifest = parseManifest(read("package.json"));
  const isFresh = process.env.FISSILE_BUILD_FRESH === "1";
  const cache = process.env.FISSILE_BUILD_CACHE ? path.join(process.env.FISSILE_BUILD_CACHE, "node") : scratch;
  const choice = { ...chooseManager(manifest, read), manifest, isVendored: sets.installed().includes("node_modules") };
  const manager = describeManager(choice, cache, read);
  const hooks = hooksOf(manifest);
  const hasBuild = Boolean(manifest.scripts?.build);
  const hasScripts = hasBuild || hooks.length > 0;
  const withDev = hasScripts || mayNeedToStart(manifest, read) || Boolean(manager.installsAll);
  const isCached = process.env.FISSILE_BUILD_CACHE && !sets.installed().length && !installsSource(choice);
  const set = isCached ? new sets.SavedSet(cache, sets.keyOf(choice.name, choice.version, startWords(manifest, read))) : undefined;
  const isUnchanged = !isFresh && set?.exists();

  function prepare() {
    configureNpm(cache, isFresh);
    if (manager.release) provide(choice.name, manager.release, cache, scratch);
    manager.configure(scratch);
  }

  function install() {
    const command = manager.install(withDev);
    console.log(`installing the dependencies in ${choice.lock ?? "package.json"} with ${manager.release || "npm"}`);
    const advice = choice.lock ? `. If ${choice.lock} is out of date, run \`${choice.name} install\` and deploy again` : "";
    manager.around(() => run(command, `\`${command.join(" ")}\` failed${advice}`));
  }

  function runScript(name) {
    const advice = name === "build" ? ". Every deploy runs it, so rename it if it is for something else" : "";
    run(manager.script(name), `the script ${name} of package.json failed${advice}`);
  }

  function prune() {
    const needed = neededToStart(manifest, read);
    if (needed) return console.log(`keeping the devDependencies, as the start command needs ${needed}`);
    if (!manager.prune || !(Object.keys(manifest.devDependencies ?? {}).length || manifest.workspaces || read("pnpm-workspace.yaml"))) return;
    console.log("removing the devDependencies");
    // The package's own scripts have run, and may need what is being removed.
    const scripts = Object.fromEntries(Object.entries(manifest.scripts ?? {}).filter(([name]) => !HOOKS.includes(name)));
    const action = () => run(manager.prune, `\`${manager.prune.join(" ")}\` failed`);
    withEdited("package.json", () => JSON.stringify({ ...manifest, scripts }, null, 2), () => manager.around(action));
  }

  const tidy = () => manager.leftovers.forEach((file) => fs.rmSync(file, { force: true }));

  // Most projects name the Node of their day and run on later ones, and an Environment has only one.
  const asked = manifest.engines?.node;
  console.log(`using this environment's Node ${process.version}${asked ? ` (engines.node in package.json is ${JSON.stringify(asked)})` : ""}`);
  if (choice.unused) console.log(`${choice.unused} is not used, as there is a ${choice.lock}; to choose, delete one or set packageManager in package.json`);
  if (isUnchanged) console.log("the dependencies in package.json are unchanged: nothing to install");
  if (hasScripts) {
    prepare();
    if (isUnchanged) {
      set.restore();
      hooks.forEach(runScript);
    } else {
      install();
      set?.save();
    }
    if (hasBuild) {
      console.log(`running \`${manager.script("build").join(" ")}\``);
      runScript("build");
      prune();
    }
    tidy();
  } else if (isUnchanged) {
    if (!sets.hasLayer(set)) set.restore();
    sets.moveToLayer(set);
  } else {
    prepare();
    install();
    if (withDev) prune();
    tidy();
    if (set?.save()) sets.moveToLayer(set);
  }
}

const scratch = fs.mkdtempSync(path.join(os.tmpdir(), "build-"));
try {
  build(scratch);
} catch (error) {
  if (!(error instanceof BuildError)) throw error;
  console.error(error.message);
  process.exitCode = 1;
} finally {
  fs.rmSync(scratch, { recursive: true, force: true });
}
