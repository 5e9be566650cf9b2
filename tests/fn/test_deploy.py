"""`fissile deploy` of a folder with `func.yaml`: the real FDK, in a process on the embedded node."""

import shutil
from pathlib import Path

import pytest

from fissile.base.errors import UserError
from fissile.model.fn.objects import HTTP_ENDPOINT, INVOKE_ENDPOINT
from fissile.model.kinds import PACKAGE
from tests.fn import probing
from tests.support.libraries import vendor_fdk
from tests.support.waiting import wait_for

FUNC = """
schema_version: 20180708
name: probe
version: 0.0.7
runtime: python
entrypoint: /python/bin/fdk /function/func.py handler
memory: 256
config: {MY_B: $(MY_A) own}
triggers: [{name: web, type: http, source: /probe}]
"""


def test_a_project_is_deployed_managed_through_fns_api_and_called(node, tmp_path):
    folder = vendor_fdk(shutil.copytree(probing.PROBE, tmp_path / "probe"))
    (folder / "func.yaml").write_text(FUNC)
    (tmp_path / "app.yaml").write_text("name: shop\nconfig: {MY_A: app, MY_B: app}\n")
    url, v2 = node.cli("deploy", folder).stdout.strip(), probing.on_node(node)
    (app,) = v2("GET", "apps?name=shop")["items"]
    (fn,), (trigger,) = (v2("GET", f"{kind}?app_id={app['id']}")["items"] for kind in ("fns", "triggers"))
    assert url == trigger["annotations"][HTTP_ENDPOINT] == f"{node.url}/t/shop/probe"
    assert (fn["image"], fn["memory"], fn["timeout"]) == ("probe:0.0.7", 256, 30)
    probing.check_calls(v2, fn, trigger)

    # The answer to a change waits until calls see it.
    invoke = fn["annotations"][INVOKE_ENDPOINT]
    v2("PUT", f"fns/{fn['id']}", fn | {"config": {"MY_C": "by the API"}})
    assert probing.call(invoke).json()["config"]["MY_C"] == "by the API"

    (folder / "func.py").write_text("import absent\n")
    refused = node.cli("deploy", folder, check=False)
    assert refused.returncode and "No module named 'absent'" in refused.stderr
    assert probing.call(invoke).status_code == 200
    assert v2("GET", f"fns/{fn['id']}")["config"] == {"MY_B": "$(MY_A) own", "MY_C": "by the API"}

    v2("DELETE", f"apps/{app['id']}", status=204)
    assert probing.call(invoke).status_code == probing.call(url).status_code == 404
    wait_for(lambda: not node.api.list(PACKAGE, "default"), "its Package to go")


def test_the_example_answers_and_the_api_needs_the_nodes_token(node, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "fn" / "hello"
    url = node.cli("deploy", vendor_fdk(shutil.copytree(example, tmp_path / "hello")), "--build=false").stdout.strip()
    assert probing.call(url, name="Fn").json() == {"message": "Hello, Fn!"}
    assert probing.V2(probing.api_url(node), "wrong")("GET", "apps", status=401)["message"]


def test_the_testing_node_reads_func_yaml_too(node, tmp_path):
    folder = vendor_fdk(shutil.copytree(probing.PROBE, tmp_path / "probe"))
    (folder / "func.yaml").write_text(FUNC.replace("{MY_B: $(MY_A) own}", "{MY_A: file, MY_B: file}\nmemroy: 1"))

    def own_config(**options):
        with pytest.warns(UserWarning, match="'memroy' is not a field"):
            assert node.deploy(folder, **options) == "/t/default/probe"
        return {name: value for name, value in node.call("/t/default/probe").json()["config"].items() if "MY_" in name}

    assert own_config(variables={"MY_B": "test", "MY_C": "test"}) == {"MY_A": "file", "MY_B": "test", "MY_C": "test"}
    assert own_config() == {"MY_A": "file", "MY_B": "file"}
    with pytest.raises(UserError, match="gives the name"):
        node.deploy(folder, "another")
    assert "'memroy' is not a field" in node.cli("deploy", folder).stderr
