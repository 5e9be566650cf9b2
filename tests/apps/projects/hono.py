"""Laid out like Hono's template for Node.js, which its generator downloads: a fixed port, and nothing exported."""

import json

from tests.support.environments import write

LANGUAGE = "node"
MANIFEST = {
    "type": "module",
    "scripts": {"dev": "tsx watch src/index.ts", "build": "tsc", "start": "node dist/index.js"},
    "dependencies": {"@hono/node-server": "1.19.4", "hono": "4.9.8"},
    "devDependencies": {"@types/node": "20.19.17", "tsx": "4.20.5", "typescript": "5.9.2"},
}
OPTIONS = {"target": "ESNext", "module": "NodeNext", "strict": True, "skipLibCheck": True, "outDir": "dist"}
FILES = {
    "package.json": json.dumps(MANIFEST),
    "tsconfig.json": json.dumps({"compilerOptions": OPTIONS}),
    "static/site.css": "body { color: teal }",
    "src/index.ts": """
        import { serve } from '@hono/node-server'
        import { serveStatic } from '@hono/node-server/serve-static'
        import { Hono } from 'hono'
        import { getCookie, setCookie } from 'hono/cookie'

        const app = new Hono()
        app.use('/static/*', serveStatic({ root: './' }))
        app.get('/', (c) => c.html('<link rel="stylesheet" href="/static/site.css"><a href="/enter">Enter</a>'))
        app.get('/enter', (c) => {
          setCookie(c, 'user', 'ada')
          return c.redirect('/me')
        })
        app.get('/me', (c) => c.json({ user: getCookie(c, 'user'), origin: new URL(c.req.url).origin }))

        serve({ fetch: app.fetch, port: 3000 }, (info) => console.log(`listening on ${info.port}`))
    """,
}


def create(folder):
    return write(folder / "hono-site", FILES)


def check(browser, url):
    home = browser.open(url)
    stylesheet, entered = (browser.open(link, home) for link in home.links)
    assert "teal" in stylesheet.text
    assert entered.url == f"{url}/me"
    assert entered.response.json() == {"user": "ada", "origin": "/".join(url.split("/")[:3])}
