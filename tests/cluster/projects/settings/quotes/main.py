import os

from flask import Flask

app = Flask(__name__)


@app.get("/")
def variables():
    return {name: os.environ.get(name) for name in ("CURRENCY", "TOKEN")}
