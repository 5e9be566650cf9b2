"""The keys that `prod`'s pods really hold."""

import base64
import json

from fissile.model import names
from fissile.model.kinds import POD, SECRET
from fissile.settings.registry import ROLES
from tests.support.secrecy import readable

HELD = """
import json, pathlib
print(json.dumps({path.name: path.read_text() for path in pathlib.Path("/etc/fissile/keys").glob("[!.]*")}))
"""


def test_no_pod_has_the_master_and_each_service_has_its_own_keys_alone(prod):
    master = base64.b64decode(prod.api.get(SECRET.path(prod.namespace, names.MASTER_SECRET))["data"]["secret"])
    pods = prod.api.items(POD.path())
    assert names.MASTER_SECRET not in json.dumps([pod["spec"] for pod in pods])

    held = {}
    for pod in pods:
        metadata, command = pod["metadata"], pod["spec"]["containers"][0].get("command", [])
        is_running = pod["status"]["phase"] == "Running" and "deletionTimestamp" not in metadata
        if command[:2] == ["fissile", "serve"] and is_running and command[2] not in held:
            place = f"--namespace={metadata['namespace']}", metadata["name"]
            held[command[2]] = files = json.loads(prod.cluster.kubectl("exec", *place, "--", "python", "-Sc", HELD))
            assert sorted(files) == sorted({key for role in command[2:] for key in ROLES[role].keys}), metadata["name"]
            assert not readable(master, [content.encode() for content in files.values()])
    assert (held["webhook"], list(held["timer"]), set(held["storagesvc"])) == ({}, ["invoke"], {"archives", "state"})


def test_no_account_of_the_install_can_read_the_master(prod):
    listed = prod.api.items(f"/api/v1/namespaces/{prod.namespace}/serviceaccounts")
    accounts = [raw["metadata"]["name"] for raw in listed]
    assert "fission-executor" in accounts
    for account in accounts:
        for verb in ("get", "list", "watch"):
            asked = {"namespace": prod.namespace, "verb": verb, "resource": "secrets", "name": names.MASTER_SECRET}
            spec = {"user": f"system:serviceaccount:{prod.namespace}:{account}", "resourceAttributes": asked}
            path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            assert not prod.api.request("POST", path, {"spec": spec}).json()["status"]["allowed"], (account, verb)
