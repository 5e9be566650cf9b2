"""Python's own file server, with no dependencies. It listens on every address."""

LANGUAGE = "python"

FILES = {
    "Procfile": "web: python -m http.server $PORT --directory public\n",
    "public/index.html": '<link rel="stylesheet" href="/site.css"><a href="guide">Guide</a>\n',
    "public/site.css": "body { color: teal }\n",
    "public/guide/index.html": '<h1>Guide</h1><a href="../">Home</a>\n',
}


def create(folder):
    project = folder / "file-server"
    for name, text in FILES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    return project


def check(browser, url):
    pages = {page.url: page.text for page in browser.crawl(browser.open(f"{url}/")).values()}
    assert "<h1>Guide</h1>" in pages[f"{url}/guide/"]
    assert "teal" in pages[f"{url}/site.css"]
