"""FastAPI's layout for bigger applications, with static files, templates and CORS."""

from urllib.parse import urlsplit

from tests.support.environments import write

LANGUAGE = "python"
FILES = {
    "requirements.txt": "fastapi==0.115.12\njinja2==3.1.6\n",
    "app/__init__.py": "",
    "app/main.py": """
        from fastapi import FastAPI, Request
        from fastapi.middleware.cors import CORSMiddleware
        from fastapi.staticfiles import StaticFiles
        from fastapi.templating import Jinja2Templates

        from .routers import cart

        app = FastAPI()
        app.add_middleware(CORSMiddleware, allow_origins=["https://front.test"], allow_methods=["*"])
        app.mount("/static", StaticFiles(directory="app/static"), name="static")
        app.include_router(cart.router)
        templates = Jinja2Templates(directory="app/templates")


        @app.get("/")
        def home(request: Request):
            return templates.TemplateResponse(request, "home.html")
    """,
    "app/routers/__init__.py": "",
    "app/routers/cart.py": """
        from fastapi import APIRouter, Cookie, Request, Response

        router = APIRouter(prefix="/cart")


        @router.get("/")
        def cart(request: Request, response: Response, visits: int = Cookie(0)):
            response.set_cookie("visits", str(visits + 1))
            return {"url": str(request.url), "visits": visits}
    """,
    "app/static/site.css": "body { color: teal }",
    "app/templates/home.html": """
        <link rel="stylesheet" href="{{ url_for('static', path='site.css') }}">
        <a href="{{ url_for('cart') }}">Cart</a>
    """,
}


def create(folder):
    return write(folder / "storefront", FILES)


def check(browser, url):
    found = browser.crawl(browser.open(url))
    assert "teal" in found[f"{url}/static/site.css"].text
    assert f"{url}/cart/" in found
    assert browser.open(f"{url}/cart").response.json() == {"url": f"{url}/cart/", "visits": 1}

    assert f"'{urlsplit(url).path}/openapi.json'" in browser.open(f"{url}/docs").text
    assert "/cart/" in browser.open(f"{url}/openapi.json").response.json()["paths"]

    asked = {"Origin": "https://front.test", "Access-Control-Request-Method": "PUT"}
    preflight = browser.client.options(f"{url}/cart/", headers=asked)
    assert (preflight.status_code, preflight.headers["Access-Control-Allow-Origin"]) == (200, "https://front.test")
