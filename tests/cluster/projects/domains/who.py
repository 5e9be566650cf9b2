from flask import request


def main():
    return {"caller": request.headers.get("X-Fissile-Caller"), "scheme": request.headers.get("X-Forwarded-Proto")}
