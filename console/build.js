// Bundles the page into the Python package, or into the folder that is given.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const outdir = process.argv[2] ?? "../runtime/fissile/console/static";
const { metafile } = await build({
  entryPoints: { console: "src/main.tsx", index: "src/index.html", icon: "src/icon.svg", style: "src/styles/all.css" },
  loader: { ".html": "copy", ".svg": "copy" },
  bundle: true,
  minify: true,
  lineLimit: 400,
  format: "esm",
  target: "es2023",
  legalComments: "none",
  metafile: true,
  outdir,
});

const packages = Object.keys(metafile.inputs).map((path) => /^node_modules\/((?:@[^/]+\/)?[^/]+)/.exec(path)?.[1]);
const notices = [...new Set(packages)]
  .filter(Boolean)
  .sort()
  .map((name) => {
    const { version, license } = JSON.parse(readFileSync(`node_modules/${name}/package.json`, "utf8"));
    const file = readdirSync(`node_modules/${name}`).find((one) => /^licen[cs]e/i.test(one));
    return `${name} ${version}, ${license}\n\n${file ? readFileSync(`node_modules/${name}/${file}`, "utf8") : ""}`.trim();
  });
writeFileSync(`${outdir}/licenses.txt`, `${notices.join("\n\n---\n\n")}\n`);
