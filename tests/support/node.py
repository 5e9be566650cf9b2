"""A real `fissile start` for end-to-end tests. The fixtures are `node` (one per module) and `start_node`."""

import textwrap

import pytest

from fissile.client import manifests
from fissile.client.deploy import apply
from fissile.client.inspect import waiter
from fissile.client.packaging.archives import literal_of
from fissile.model.kinds import FUNCTION, HTTP_TRIGGER, PACKAGE
from fissile.testing import node as shipped


class Node(shipped.Node):
    """Adds writes that skip the CLI, which cost far less CPU."""

    def apply(self, raw):
        """Creates a raw object, or replaces its spec or data."""
        kind, metadata = apply.kind_of(raw), raw["metadata"]
        if self.api.find(kind, metadata["namespace"], metadata["name"]) is None:
            return self.api.create(kind, raw)
        body = {key: value for key, value in raw.items() if key != "metadata"}
        return self.api.update(kind, metadata["namespace"], metadata["name"], lambda live: live.update(body))

    def function(
        self, name, code, *, env="python", entry="", namespace="default", route=True, wait=True, spec=None, **fields
    ):
        """Creates or updates a Function of this code (text or bytes), with a route for all under /NAME.

        `fields` are raw ones such as `requestsPerPod=4`, and so is `spec`, which can hold `env`. Gives the path.
        """
        content = textwrap.dedent(code).encode() if isinstance(code, str) else code
        apply.ensure_environment(self.api, namespace, env)
        package = {"environment": manifests.reference(namespace, env), "deployment": literal_of(content)}
        self.apply(PACKAGE.manifest(namespace, name, spec=package))
        self.apply(
            FUNCTION.manifest(
                namespace, name, spec=manifests.function(namespace, env, name, entry) | fields | (spec or {})
            )
        )
        if route:
            everything = manifests.route(name, prefix=name, methods=manifests.USUAL_METHODS)
            self.apply(HTTP_TRIGGER.manifest(namespace, name, spec=everything))
        if wait:
            self.loaded(name, namespace)
            if route:
                waiter.wait_until_ready(self.api, HTTP_TRIGGER, namespace, name)
        return f"/{name}"

    def loaded(self, name, namespace="default"):
        """The Revision's name once the live spec serves. Raises UserError, with the traceback, if it cannot."""
        return waiter.wait_for_function(self.api, namespace, name, shipped.TIMEOUT_SECONDS)

    def read(self, kind, name, namespace="default"):
        """A typed view, or None."""
        return self.api.read(kind, namespace, name)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("home")) as running:
        yield running
    print(running.output())


@pytest.fixture
def start_node(tmp_path_factory):
    """For a test that stops, kills or configures its node: `start_node(variables={...}, arguments=[...])`."""
    nodes = []

    def start(**options):
        nodes.append(Node(tmp_path_factory.mktemp("home"), **options))
        return nodes[-1].start()

    yield start
    for one in nodes:
        one.stop()
        print(one.output())
