import os
from datetime import datetime

from flask import request

ROTA = os.environ["TEAMS"].split(",")


def main():
    # The time at which the call was due. A retry has the same one, so it gives the same answer.
    due = datetime.fromisoformat(request.headers["X-Fission-Timer-Tick"])
    print(f"On call in week {due:%V}: team {ROTA[due.isocalendar().week % len(ROTA)]}")
    return "", 204
