import os


def main():
    return "first" + os.environ.get("WORD", "")
