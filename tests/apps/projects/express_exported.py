"""An Express app that is exported and never listens, with a session, a form and static files."""

import json

from tests.support.environments import write

LANGUAGE = "node"
FILES = {
    "package.json": json.dumps({"type": "module", "dependencies": {"express": "5.1.0", "cookie-session": "2.1.1"}}),
    "public/css/site.css": "body { color: teal }",
    "index.js": """
        import cookieSession from "cookie-session";
        import express from "express";

        const app = express();
        app.use(express.static("public"), express.urlencoded(), cookieSession({ secret: "for a test" }));
        app.get("/", (req, res) => {
          res.send(`<link rel="stylesheet" href="${req.baseUrl}/css/site.css">
            <form method="post" action="${req.baseUrl}/login"><input name="user"></form>`);
        });
        app.post("/login", (req, res) => {
          req.session.user = req.body.user;
          res.redirect("/me");
        });
        app.get("/me", (req, res) => {
          res.json({ user: req.session.user, url: `${req.protocol}://${req.host}${req.originalUrl}` });
        });

        export default app;
    """,
}


def create(folder):
    return write(folder / "exported-express", FILES)


def check(browser, url):
    home = browser.open(url)
    assert "teal" in browser.crawl(home)[f"{url}/css/site.css"].text
    assert browser.submit(home, user="ada").response.json() == {"user": "ada", "url": f"{url}/me"}
    assert {cookie.secure for cookie in browser.client.cookies.jar} == {url.startswith("https:")}
