"""An image built with Fn's FDK, made through Fn's API, in a namespace that enforces the restricted level."""

import base64

from fissile.model import kinds
from fissile.model.fn.objects import INVOKE_ENDPOINT
from fissile.settings.fn import SERVICE, TOKEN_SECRET
from tests.cluster.leftovers import denials
from tests.fn import probing
from tests.support.waiting import wait_for


def client(dev, namespace):
    token = base64.b64decode(dev.api.get(kinds.SECRET.path(namespace, TOKEN_SECRET))["data"]["token"]).decode()
    address = dev.api.get(kinds.SERVICE.path(dev.namespace, SERVICE))["spec"]["clusterIP"]
    return probing.V2(f"http://{address}", token)


def test_an_fdk_image_runs_in_a_pod(dev, images):
    v2, outsider = client(dev, dev.tenant), client(dev, "default")
    image = images.custom("fdk", probing.image_context(), on_base=True)
    try:
        fn = probing.check_image(v2, image)
        assert fn["annotations"][INVOKE_ENDPOINT] == f"{dev.url}/invoke/{fn['id']}"
        assert dev.all_workers(dev.tenant, functionName="shop-probe")
        assert "shop-probe" in dev.fissile("fn", "list", "--namespace", dev.tenant).stdout
        outsider("GET", f"fns/{fn['id']}", status=404)
    finally:
        for app in v2("GET", "apps")["items"]:
            v2("DELETE", f"apps/{app['id']}", status=204)
    assert dev.call(f"/invoke/{fn['id']}", "POST").status_code == 404
    wait_for(lambda: not dev.workers(dev.tenant, functionName="shop-probe"), "its pods to go", 90)
    assert denials(dev, "router") == []
