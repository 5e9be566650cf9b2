import os

import helper

AT_IMPORT = {name: os.environ[name] for name in ("PLAIN", "RETRIES", "DATABASE", "PASSWORD")}


def main():
    return {"word": helper.word(), **AT_IMPORT}
