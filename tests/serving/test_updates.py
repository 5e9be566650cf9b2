"""A function with workers of its own keeps its capacity through an update."""

from tests.support.site import Site, probe

# The code has loaded only when the test lets it through the gate.
GATED = """
with socket.create_connection({!r}) as gate:
    gate.sendall(WORKER.encode())
    gate.recv(1)
"""


def keeps_its_capacity(site):
    with site.gate() as gate:
        name = site.deploy(site.environment(), strategy={"ExecutorType": "newdeploy", "MinScale": 3, "MaxScale": 3})

        def answering(version):
            answers = [site.call(name) for _ in range(9)]
            return len({each["worker"] for each in answers if each["version"] == version})

        site.until(lambda: answering("one") == 3, "three workers")
        site.set_code(name, probe("two") + GATED.format(gate.address))
        gate.wait_for(1)
        gate.release()
        gate.wait_for(2)
        assert answering("one") == 3
        gate.release()
        site.loaded(name)
        gate.wait_for(3)
        site.until(lambda: answering("two") == 3, "three stand-ins")
        gate.release()
        site.until(lambda: len(site.workers(name)) == answering("two") == 3, "the stand-ins to go")


def test_calls_move_to_a_new_revision_only_when_it_has_as_many_workers(node):
    with Site(node.api, [node.url]) as site:
        keeps_its_capacity(site)
