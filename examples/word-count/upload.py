"""Takes a text, and has each of its lines counted by another function."""

from flask import request

import fissile_sdk


def main():
    lines = request.files["text"].read().decode().splitlines()
    counts = fissile_sdk.map("count-words", lines, concurrency=4)
    return {"lines": len(counts), "words": sum(counts), "uploads": fissile_sdk.state.increment("uploads")}
