"""A small client for the Kubernetes API, independent of the code under test. Objects are plain dicts."""

import base64
import json
import ssl
import tempfile
from pathlib import Path

import httpx

from tests.harness.shell import HarnessError, run

MANAGER = "fissile-tests"


class ApiError(AssertionError):
    """An AssertionError, so that `wait_for` takes it as "not yet"."""

    def __init__(self, response):
        super().__init__(
            f"{response.request.method} {response.url.path}: {response.status_code} {response.text[:1000]}"
        )
        self.status = response.status_code


class Api:
    def __init__(self, kubeconfig):
        view = ("config", "view", "--raw", "--minify", "--flatten", "--output=json")
        self.config = json.loads(run("kubectl", f"--kubeconfig={kubeconfig}", *view))
        cluster, user = self.config["clusters"][0]["cluster"], self.config["users"][0]["user"]
        if "token" not in user and "client-certificate-data" not in user:
            raise HarnessError(f"the tests need a token or a client certificate in {kubeconfig}")
        self.server = cluster["server"]
        headers = {"Authorization": f"Bearer {user['token']}"} if "token" in user else {}
        tls = _tls(cluster, user)
        self.http = httpx.Client(base_url=self.server, verify=tls, headers=headers, timeout=90, trust_env=False)
        self._resources = {}

    def request(self, method, path, body=None, content_type="application/json", **params):
        """Returns the response, whatever its status."""
        content = None if body is None else json.dumps(body)
        return self.http.request(method, path, content=content, params=params, headers={"Content-Type": content_type})

    def get(self, path, **params):
        return _checked(self.request("GET", path, **params))

    def find(self, path):
        """The object, or None."""
        response = self.request("GET", path)
        return None if response.status_code == 404 else _checked(response)

    def items(self, path, **params):
        return self.get(path, **params)["items"]

    def create(self, manifest, **params):
        return _checked(self.request("POST", self.collection_of(manifest), manifest, **params))

    def apply(self, manifest):
        kind = "application/apply-patch+yaml"
        return _checked(self.request("PATCH", self.path_of(manifest), manifest, kind, fieldManager=MANAGER, force=True))

    def patch(self, path, changes):
        return _checked(self.request("PATCH", path, changes, "application/merge-patch+json", fieldManager=MANAGER))

    def delete(self, path, **params):
        """What is gone already is no error."""
        response = self.request("DELETE", path, **params)
        if response.status_code != 404:
            _checked(response)

    def path_of(self, manifest):
        return f"{self.collection_of(manifest)}/{manifest['metadata']['name']}"

    def collection_of(self, manifest):
        version, kind = manifest["apiVersion"], manifest["kind"]
        root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        if (version, kind) not in self._resources:
            served = self.get(root)["resources"]
            self._resources |= {(version, entry["kind"]): entry for entry in served if "/" not in entry["name"]}
        resource = self._resources.get((version, kind))
        assert resource, f"the cluster does not serve {kind} in {version}"
        scope = f"/namespaces/{manifest['metadata']['namespace']}" if resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}"


def condition(resource, kind):
    """The status of a condition: "True", "False", "Unknown", or None."""
    conditions = resource.get("status", {}).get("conditions") or []
    return next((entry["status"] for entry in conditions if entry["type"] == kind), None)


def _checked(response):
    if response.is_error:
        raise ApiError(response)
    return response.json()


def _tls(cluster, user):
    authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
    context = ssl.create_default_context(cadata=authority or None)
    if "client-certificate-data" in user:
        with tempfile.TemporaryDirectory() as folder:
            pair = Path(folder, "client.pem")
            pair.write_bytes(
                b"\n".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("key", "certificate"))
            )
            context.load_cert_chain(pair)
    return context
