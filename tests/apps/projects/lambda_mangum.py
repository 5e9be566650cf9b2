"""FastAPI under Mangum, which tells it of no mount path."""

from tests.support.environments import write

LANGUAGE = "python"
FILES = {
    "requirements.txt": "fastapi==0.115.12\nmangum==0.19.0\n",
    "template.yaml": """
        Transform: AWS::Serverless-2016-10-31
        Resources:
          Shop:
            Type: AWS::Serverless::Function
            Properties:
              CodeUri: .
              Handler: lambda_function.lambda_handler
              Runtime: python3.11
              FunctionUrlConfig: {AuthType: NONE}
    """,
    "static/site.css": "body { color: teal }",
    "lambda_function.py": """
        from fastapi import Cookie, FastAPI, Request, Response
        from fastapi.responses import HTMLResponse
        from fastapi.staticfiles import StaticFiles
        from mangum import Mangum

        app = FastAPI()
        app.mount("/static", StaticFiles(directory="static"), name="static")


        @app.get("/", response_class=HTMLResponse)
        def home(request: Request):
            return f'<link href="{request.url_for("static", path="site.css")}"><a href="/cart">Cart</a>'


        @app.get("/cart/")
        def cart(request: Request, response: Response, visits: int = Cookie(0)):
            response.set_cookie("visits", str(visits + 1))
            response.set_cookie("theme", "dark")
            tags = request.query_params.getlist("tag")
            return {"visits": visits, "tags": tags, "lambda": "aws.event" in request.scope}


        @app.post("/mirror")
        async def mirror(request: Request):
            return Response(await request.body(), media_type="image/png")


        lambda_handler = Mangum(app)
    """,
}


def create(folder):
    return write(folder / "mangum-app", FILES)


def check(browser, url):
    found = {page.url: page for page in browser.crawl(browser.open(url)).values()}
    assert "teal" in found[f"{url}/static/site.css"].text
    assert f"{url}/cart/" in found
    assert browser.open(f"{url}/cart?tag=a&tag=b").response.json() == {"visits": 1, "tags": ["a", "b"], "lambda": True}

    docs = browser.open(f"{url}/docs")
    assert "'/openapi.json'" in docs.text
    assert "/cart/" in browser.open(str(docs.response.url.join("/openapi.json")), docs).response.json()["paths"]
    assert browser.open(f"{url}/mirror", method="POST", content=bytes(range(256))).response.content == bytes(range(256))
