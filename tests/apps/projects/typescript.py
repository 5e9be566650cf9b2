"""Express in TypeScript: `npm run build` compiles it to dist/, and `npm start` listens on $PORT."""

import json

from tests.apps.projects._npm import lock
from tests.support.environments import write

LANGUAGE = "node"
MANIFEST = {
    "scripts": {"build": "tsc", "start": "node dist/server.js"},
    "dependencies": {"express": "4.21.2"},
    "devDependencies": {"@types/express": "4.17.23", "@types/node": "20.19.17", "typescript": "5.9.2"},
}
OPTIONS = {"module": "NodeNext", "strict": True, "skipLibCheck": True, "sourceMap": True, "outDir": "dist"}
FILES = {
    "package.json": json.dumps(MANIFEST),
    "tsconfig.json": json.dumps({"compilerOptions": OPTIONS}),
    ".gitignore": "dist\nnode_modules\n",
    "public/index.html": '<link rel="stylesheet" href="site.css"><a href="/old">About</a>',
    "public/site.css": "body { color: teal }",
    "src/server.ts": """
        import express from "express";
        import { existsSync } from "node:fs";

        const app = express().use(express.static("public"));
        app.get("/old", (_, res) => res.cookie("seen", "yes").redirect("/about"));
        app.get("/about", (req, res) => {
          const hasCompiler: boolean = existsSync("node_modules/typescript");
          res.json({ origin: `${req.protocol}://${req.get("host")}`, cookie: req.headers.cookie, hasCompiler });
        });
        app.get("/where", (_, res) => res.send(new Error().stack));
        app.listen(process.env.PORT ?? 3000);
    """,
}


def create(folder):
    return lock(write(folder / "typed-site", FILES))


def check(browser, url):
    home = browser.open(url)
    stylesheet, about = (browser.open(link, home) for link in home.links)
    assert "teal" in stylesheet.text
    assert about.response.json() == {"origin": "/".join(url.split("/")[:3]), "cookie": "seen=yes", "hasCompiler": False}
    assert "src/server.ts:10:" in browser.open(f"{url}/where").text
