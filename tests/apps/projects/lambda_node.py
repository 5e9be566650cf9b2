"""Express under serverless-http, as the Serverless Framework lays it out."""

from tests.support.environments import write

LANGUAGE = "node"
FILES = {
    "package.json": '{"name": "notes", "dependencies": {"express": "4.21.2", "serverless-http": "3.2.0"}}',
    "serverless.yml": """
        service: notes
        provider: {name: aws, runtime: nodejs20.x}
        functions:
          api:
            handler: handler.handler
            events:
              - httpApi: "*"
    """,
    "public/site.css": "body { color: teal }",
    "handler.js": """
        const express = require("express");
        const serverless = require("serverless-http");

        const app = express().use(express.static("public"), express.urlencoded({ extended: false }));
        app.get("/", (req, res) => res.send('<link href="/site.css"><form action="/login"><input name="user"></form>'));
        app.post("/login", (req, res) => res.cookie("user", req.body.user).cookie("theme", "dark").redirect("/me"));
        app.get("/me", (req, res) => res.json({ cookies: req.headers.cookie, version: req.apiGateway.event.version }));

        exports.handler = serverless(app);
    """,
}


def create(folder):
    return write(folder / "serverless-notes", FILES)


def check(browser, url):
    home = browser.open(url)
    assert {page.url: page.text for page in browser.crawl(home).values()}[f"{url}/site.css"] == "body { color: teal }"
    me = browser.submit(home, user="ann")
    assert (me.url, me.response.json()["version"]) == (f"{url}/me", "2.0")
    assert sorted(me.response.json()["cookies"].split("; ")) == ["theme=dark", "user=ann"]
