import hmac
import os

import fastjsonschema
from flask import Flask, request

API_KEY = os.environ["API_KEY"].encode()
CENTS = {"tea": 350, "coffee": 420}

check_order = fastjsonschema.compile(
    {
        "type": "object",
        "properties": {"item": {"enum": list(CENTS)}, "count": {"type": "integer", "minimum": 1}},
        "required": ["item", "count"],
    }
)
app = Flask(__name__)


@app.before_request
def refuse_strangers():
    if not hmac.compare_digest(request.headers.get("X-Api-Key", "").encode(), API_KEY):
        return {"error": "send the key in X-Api-Key"}, 401
    return None


@app.get("/prices")
def prices():
    return CENTS


@app.post("/quote")
def quote():
    try:
        order = check_order(request.get_json(silent=True))
    except fastjsonschema.JsonSchemaValueException as error:
        return {"error": error.message}, 400
    return {"cents": CENTS[order["item"]] * order["count"]}
