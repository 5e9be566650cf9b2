"""What `fastify generate` makes, as it is: plugins that `npm start` gives to Fastify's own command."""

from tests.apps.projects._npm import generate, lock

LANGUAGE = "node"


def create(folder):
    generate(folder, "fastify-cli@6.3.0", "fastify", "generate", "generated-fastify")  # The last for Node 18.
    return lock(folder / "generated-fastify")


def check(browser, url):
    assert browser.open(url).response.json() == {"root": True}
    assert browser.open(f"{url}/example").text == "this is an example"
    assert browser.client.post(f"{url}/absent").json()["message"] == "Route POST:/absent not found"
