"""Has no route, so only functions of its namespace can call it."""

from flask import request


def main():
    return len(request.json.split())
