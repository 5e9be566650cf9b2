from flask import request


def main():
    return f"Hello, {request.args.get('name', 'world')}!\n", {"Content-Type": "text/plain; charset=utf-8"}
