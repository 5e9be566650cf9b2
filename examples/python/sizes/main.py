import humanize
from flask import request


def main():
    return humanize.naturalsize(request.args.get("bytes", 0, type=int)) + "\n"
