"""Plants secrets, makes the platform fail with them at hand, and looks for them."""

import base64
import secrets

CARELESS = """
import os, pathlib
(file,) = pathlib.Path(os.environ["FISSILE_SECRETS_DIR"]).glob("*/*/key")
raise ConnectionError(f"{os.environ['URL']} refused {os.environ['URL'].split(':')[2].split('@')[0]}", file.read_text())
"""


def provoke(site, environment):
    """Deploys a function that cannot load. Gives the secrets, and all that its callers were told."""
    password, key, header = (secrets.token_hex(12) for _ in range(3))
    reference = site.secret("planted", url=f"postgres://app:{password}@db.internal/shop", key=f"{key}\n")
    variable = {"name": "URL", "valueFrom": {"secretKeyRef": {"name": "planted", "key": "url"}}}
    broken = site.deploy(environment, CARELESS, secrets=[reference], env=[variable], wait=False)
    site.reports(broken, "Loaded", "False", "LoadFailed")
    credentials = {"params": {"token": header}, "headers": {"Authorization": f"Bearer {header}"}}
    replies = [site.http.get(f"{site.routers[0]}/{path}", **credentials) for path in (broken, "no-such-route")]
    assert [reply.status_code for reply in replies] == [503, 404]
    told = "".join(f"{reply.headers}{reply.text}" for reply in replies)
    return [secret.encode() for secret in (password, key, header)], told


def leaked(values, places):
    """Where any of these byte strings is: as text, in base64 or in hex."""
    return [
        (place, form)
        for value in values
        for form in (value.decode("latin-1").strip(), base64.b64encode(value).decode().rstrip("="), value.hex())
        for place, text in places.items()
        if form in text
    ]


def readable(value, streams):
    """Whether it is in these bytes: as it is, in hex, or under one or two layers of base64 at any alignment."""

    def in_base64(inner):
        shifted = (base64.b64encode(bytes(shift) + inner)[4:-4] for shift in range(3))
        return [form for each in shifted for form in (each, each.translate(bytes.maketrans(b"+/", b"-_")))]

    forms = [value, value.hex().encode(), *in_base64(value)]
    forms += [outer for form in forms for outer in in_base64(form)]
    return any(form in stream for form in forms for stream in streams)
