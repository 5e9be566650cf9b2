import base64
import random

import pytest

from fissile.agent.builds.log import MAX_CHARACTERS, BuildLog, credentials_in, redactor
from fissile.client.inspect.progress import BuildLogFollower
from fissile.model.resources.package import BuildRecord, Package, PackageSpec, PackageStatus
from fissile.model.schema.fields import EnvironmentRef, Metadata

VARIABLES = {
    "PIP_INDEX_URL": "https://robot:pass%2Fword-1@index.corp.example:8443/team/simple",
    "GOPROXY": "https://only-a-token@go.corp.example,direct",
    "COMPOSER_AUTH": '{"http-basic": {"php.example": {"username": "a-long-user", "password": "in-json-1"}}}',
    "BUNDLE_GEMS__EXAMPLE": "robot:for-bundler",
    "GOPRIVATE": "corp.example/modules",
    "PIP_NO_INDEX": "1",
}
ENDS = ("\n", "\r\n", "\r")
CREDENTIALS = ["pass%2Fword-1", "pass/word-1", "only-a-token", "in-json-1", "for-bundler"]
CREDENTIALS.append(base64.b64encode(b"robot:pass/word-1").decode())


def running(log, start, build="one"):
    status = PackageStatus(build_status="running", build_log=log, build=BuildRecord(id=build, log_start=start))
    return Package(metadata=Metadata(), spec=PackageSpec(environment=EnvironmentRef(namespace="")), status=status)


def test_only_credentials_are_barred_from_an_archive():
    barred = credentials_in(VARIABLES)
    assert set(CREDENTIALS) <= barred.keys()
    assert not {"corp.example/modules", "a-long-user", "index.corp.example"} & barred.keys()


@pytest.mark.parametrize("seed", range(20))
def test_however_output_is_cut_it_is_masked_and_a_follower_gets_each_line_once(seed):
    chance = random.Random(seed)
    private = [*CREDENTIALS, "index.corp.example:8443/team/simple", "index.corp.example"]
    words = [chance.choice(private) for _ in range(2000)]
    output = "".join(f"\x1b[1m{at} é\x1b[0m {word}{chance.choice(ENDS)}" for at, word in enumerate(words * 2)).encode()
    log, told = BuildLog(redactor(VARIABLES)), []
    follower = BuildLogFollower(told.append)
    while output:
        size = chance.choice((1, 7, 3000))
        log.write(output[:size])
        output = output[size:]
        assert len(log.text) <= MAX_CHARACTERS
        follower.show(running(log.text, log.start))
    log.say("done")
    follower.show(running(log.text, log.start))
    assert log.start and told == [*(f"{at} é ***" for at in range(4000)), "fissile: done"]


def test_an_endless_line_is_left_out_whole():
    log = BuildLog(redactor({"VALUE": "a-secret"}))
    for piece in (b"before\n" + b"x" * MAX_CHARACTERS + b"a-se", b"cret", b" more\nafter\n"):
        log.write(piece)
    assert log.text == "before\n(a very long line is left out)\nafter\n"


def test_a_follower_tells_of_a_gap_and_starts_over_for_another_build():
    follower = BuildLogFollower((told := []).append)
    for status in (running("a\n", 0), running("z\n", 50), running("a\n", 0), running("b\nc\n", 0, "two")):
        follower.show(status)
    assert told == ["a", "(48 characters are left out)", "z", "a", "b", "c"]


def test_a_short_or_escaped_value_is_masked():
    log = BuildLog(redactor({"PIN": "k47", "NPM_TOKEN": 'a"b c\\d'}))
    log.write(b'pin k47 in pack47, {"token": "a\\"b c\\\\d"} ?t=a%22b%20c%5Cd\n')
    assert log.text == 'pin *** in pack47, {"token": "***"} ?t=***\n'
