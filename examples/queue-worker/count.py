from flask import request


def main():
    """A message may come twice, so work that has effects must be safe to repeat."""
    match request.get_json(silent=True):
        case {"id": job, "text": str(text)}:
            return {"id": job, "words": len(text.split())}
        case _:
            return {"error": "a job has an id and a text"}, 400
