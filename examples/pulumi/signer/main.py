import hmac
import os

from flask import request

KEY = os.environ["KEY"].encode()


def main():
    match request.get_json(silent=True):
        case {"text": str(text)}:
            return {"signature": hmac.digest(KEY, text.encode(), "sha256").hex()}
        case _:
            return {"error": 'send JSON such as {"text": "hello"}'}, 400
