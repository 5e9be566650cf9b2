"""A classic Sinatra app with a config.ru, Bundler, a locked Puma, views, a session and static files."""

from tests.support import gems
from tests.support.environments import write

LANGUAGE = "ruby"

FILES = {
    "Gemfile": "gem 'sinatra'\ngem 'puma'\n",
    "config.ru": "require 'bundler'\nBundler.require\nrequire './app'\nrun Sinatra::Application\n",
    "app.rb": """
        require 'sinatra'

        enable :sessions
        set :session_secret, 'a' * 64

        get('/') { erb :index }
        get('/rates') { File.read('rates.txt') }

        post '/sign' do
          session[:guest] = params[:name]
          redirect to('/')
        end
    """,
    "views/index.erb": """
        <!doctype html><link rel="stylesheet" href="/site.css">
        <h1>Hello, <%= session[:guest] || 'stranger' %></h1>
        <a href="<%= url('/rates') %>">Rates</a>
        <form method="post" action="<%= url('/sign') %>"><input name="name"></form>
    """,
    "public/site.css": "h1 { color: teal }",
    "rates.txt": "1.08",
}


def create(folder):
    project = write(folder / "visitors", FILES)
    gems.cache_installed(project, "sinatra", "puma")
    gems.lock(project)
    return project


def check(browser, url):
    page = browser.open(url)
    assert "Hello, stranger" in page.text
    found = browser.crawl(page)
    assert found[f"{url}/rates"].text == "1.08"
    assert any("teal" in one.text for one in found.values())
    assert "Hello, Ada" in browser.submit(page, name="Ada").text
