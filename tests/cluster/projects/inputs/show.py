import os
from pathlib import Path


def main():
    return {"variable": os.environ["DB_URL"], "file": Path("/secrets/app/db/URL").read_text()}
