"""The pages about the platform say what the code does."""

import re

import pytest
import yaml

from fissile_pulumi import PlatformArgs
from fissile_pulumi.settings.stack import from_config
from tests.pulumi.declared import ROOT, of_program
from tools.reference import settings as reference


def page(name):
    return (ROOT / "docs" / name).read_text()


def settings():
    return set(re.findall(r"(?m)^\| `([^`]+)`", reference.page()))


def test_each_chart_value_maps_to_a_setting_that_exists():
    mapped = page("migrate/chart-values.md").partition("\n## ")[0]
    named = {key for row in re.findall(r"(?m)^\| `[^|]*\|([^|]*)\|", mapped) for key in re.findall("`([^`]+)`", row)}
    assert len(named) > 50
    assert named - settings() == set()


def test_the_guides_set_keys_that_exist():
    named = set(
        re.findall(r"pulumi config set (?:--path )?([\w.]+) ", page("start/kind.md") + page("operate/production.md"))
    )
    assert named
    assert named - settings() == set()


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/operate/**/*.md")), ids=lambda path: path.stem)
def test_an_operators_page_shows_valid_settings(path):
    text = path.read_text()
    assert set(re.findall(r"pulumi config (?:set|rm) (?:--\w+ )*([\w.]+)\s", text)) - settings() == set()
    for example in re.findall(r"(?s)```yaml\n(.*?)```", text):
        from_config(PlatformArgs, "fissile", yaml.safe_load(example)["config"], [])


def test_the_tenant_example_is_valid():
    (example,) = re.findall(r"(?s)```yaml\n(.*?)```", page("operate/tenants.md"))
    assert (
        from_config(PlatformArgs, "fissile", yaml.safe_load(example)["config"], []).tenants["shop"].quota["pods"]
        == "50"
    )


@pytest.mark.parametrize("number", [0, 1])
def test_the_programs_run(number):
    source = re.findall(r"(?s)```python\n(.*?)```", page("operate/pulumi/components.md"))[number]
    assert {"executor", "router"} <= set(of_program(lambda: exec(source, {})).names("Deployment"))
