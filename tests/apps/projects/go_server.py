"""A Go server under cmd/, with a template that it reads from its folder and a style sheet that it embeds."""

import subprocess

from tests.support.environments import server_command, write

LANGUAGE = "go"

MAIN = """
    package main

    import (
        "html/template"
        "log"
        "net/http"
        "os"

        "example.com/guestbook/assets"
    )

    func main() {
        page := template.Must(template.ParseFiles("templates/index.html"))
        http.Handle("/static/", http.FileServer(http.FS(assets.Files)))
        http.HandleFunc("/sign", func(w http.ResponseWriter, r *http.Request) {
            http.SetCookie(w, &http.Cookie{Name: "guest", Value: r.FormValue("name"), Path: "/"})
            http.Redirect(w, r, "/", http.StatusSeeOther)
        })
        http.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
            guest := "stranger"
            if cookie, err := r.Cookie("guest"); err == nil {
                guest = cookie.Value
            }
            page.Execute(w, map[string]string{"Guest": guest, "Host": r.Host})
        })
        log.Fatal(http.ListenAndServe(":"+os.Getenv("PORT"), nil))
    }
"""
FILES = {
    "cmd/guestbook/main.go": MAIN,
    "assets/assets.go": 'package assets\n\nimport "embed"\n\n//go:embed static\nvar Files embed.FS\n',
    "assets/static/site.css": "h1 { color: teal }",
    "templates/index.html": """
        <!doctype html><link rel="stylesheet" href="/static/site.css">
        <h1>Hello, {{.Guest}}, at {{.Host}}</h1>
        <form method="post" action="/sign"><input name="name"></form>
    """,
}


def create(folder):
    server_command("go")
    project = write(folder / "guestbook", FILES)
    subprocess.run(["go", "mod", "init", "example.com/guestbook"], cwd=project, check=True, timeout=120)
    subprocess.run(["go", "mod", "edit", "-go=1.19"], cwd=project, check=True, timeout=120)
    return project


def check(browser, url):
    page = browser.open(url)
    assert f"Hello, stranger, at {url.split('/')[2]}<" in page.text
    assert any("teal" in found.text for found in browser.crawl(page).values())
    assert "Hello, Ada" in browser.submit(page, name="Ada").text
