"""The decisions about hosts and overlaps."""

import random
import re

import pytest

from fissile.model.path_templates import parse_template
from fissile.model.routes.admission import Admission
from fissile.model.routes.claims import ClaimState, Rank, RouteClaim
from fissile.model.routes.host_owners import HostPolicy, shared_hosts
from fissile.model.routes.ingress import Grants
from fissile.model.routes.overlaps import Paths
from tests.router.test_table import random_route


def paths(text):
    """With a final `...` for a prefix."""
    return Paths(parse_template(text.removesuffix("...")), text.endswith("..."))


def claim(namespace, text, age=0, standing=ClaimState.ASKS, ingress="", name=None):
    host, slash, path = text.partition("/")
    rank = Rank(standing, ("", age), granted=False)
    return RouteClaim(
        (namespace, name or text), host, tuple(filter(None, [host or ingress])), paths(slash + path), rank, rank
    )


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        ("/a", "/a/", False),
        ("/a...", "/ab...", False),
        ("/a...", "/a/b/{x}", True),
        ("/a/...", "/a", False),
        ("/a/{x}", "/{y}/b", True),
        ("/a/{x}", "/a/{x}/b", False),
        ("/a/{x}.json", "/a/{x}.xml", False),
        ("/a/{x}.json", "/a/b{x}", True),
        ("/a/{x:[0-9]+}", "/a/{x:[a-z]{2}}", False),
        ("/a/{x:[0-9]+}", r"/a/{x:\w+}", True),
        ("/a/{x:[a-f]{8}}", "/a/feed", False),
        ("/a/{x:v1|v2}...", "/a/v3...", False),
        ("/a/{x:(?i)b}...", "/a/B...", True),
        ("/a/{x:[]b]}...", "/a/b...", True),
        ("/a/{x:.}...", "/a/\u00e9...", True),
        ("/a/{x:\u00e9}...", "/a/\u00e9...", True),
        (r"/a/{x:\pL}...", "/a/\u4e2d...", True),
        ("/a/{x:.*}/z", "/a/b/{y}/c...", True),
        ("/t/app{slash:/?}", "/t/app-2{slash:/?}", False),
        ("/t/app{slash:/?}", "/t/app/{x}", False),
        ("/t/app{slash:/?}", "/t/app...", True),
    ],
)
def test_overlaps(one, other, overlap):
    assert (paths(one).overlaps(paths(other)), paths(other).overlaps(paths(one))) == (overlap, overlap)


def test_two_templates_that_take_too_long_to_compare_count_as_overlapping():
    assert not paths("/{x}" + "a" * 100 + "b").overlaps(paths("/{x}" + "a" * 100 + "c"))
    assert paths("/{x}" + "a" * 200 + "b").overlaps(paths("/{x}" + "a" * 200 + "c"))


def test_which_routes_are_catch_alls():
    wide = ["/{x}", "/a{x:.*}", "/{x}/a", "/t...", "/t/...", "/t/{app}/a", "/t/a{x:.*}", "/invoke/{id}"]
    narrow = ["/a...", "/a/{x:.*}", "/t", "/t/", "/t/app...", "/t/app{slash:/?}"]
    assert [text for text in wide + narrow if paths(text).is_catch_all] == wide


def test_the_narrowest_claim_or_grant_has_a_host():
    hosts = {"a": ["*"], "b": ["*.test"], "c": ["c.test", "*.c.test"], "d": ["*.c.test"]}
    grants = {namespace: Grants(hosts=frozenset(some)) for namespace, some in hosts.items()}
    policy = HostPolicy(shared_hosts("fission", "https://FN.test:8443/x", ["*.all.test"]), grants, needs_grants=True)
    claims = [
        claim("a", "b.test/a"),
        claim("b", "c.test/a"),
        claim("d", "/d", ingress="*.d.c.test"),
        claim("c", "x.d.c.test/a"),
    ]
    admission = Admission(
        policy, [*claims, claim("a", "a.example/a"), claim("b", "held.c.test/a", 0, ClaimState.HOLDS)]
    )
    assert [admission.admits(one.key) for one in claims] == [False, False, True, False]
    expected = {"b.test": "b", "c.test": "c", "x.c.test": "cd", "x.d.c.test": "d", "a.example": "a", "held.c.test": "b"}
    expected |= dict.fromkeys(["fn.test", "x.all.test", "other.example", "router.fission", "192.0.2.1", "*"], "")
    assert {host: "".join(sorted(admission.hosts.of(host) or ())) for host in expected} == expected


@pytest.mark.parametrize("seed", range(3))
def test_no_url_reaches_two_namespaces_and_the_order_of_changes_does_not_matter(seed):
    rng, policy, regexes = random.Random(seed), HostPolicy(frozenset(["s.x"])), {}
    admission, known = Admission(policy), set()
    for age in range(100):
        key, (text, regex) = (rng.choice("xyz"), str(rng.randrange(5))), random_route(rng)
        host, ingress = rng.choice(["", "", "s.x", "h.x", "g.h.x"]), rng.choice(["", "*.x", "*.h.x"])
        new = claim(key[0], host + text.removeprefix("h"), age, rng.choice(list(ClaimState)), ingress, key[1])
        regexes[key] = re.compile(regex.pattern.removeprefix("h"))
        changed = admission.put(key, None if rng.random() < 0.2 else new)
        known = (known - changed) | set(filter(admission.admits, changed))
        afresh = Admission(policy, rng.sample(list(admission.claims.values()), len(admission.claims)))
        assert known == set(filter(afresh.admits, afresh.claims))
        for host in ("s.x", "h.x", "g.h.x", "other"):
            owners = admission.hosts.of(host)
            assert owners == afresh.hosts.of(host)
            path = "/" + "/".join(rng.choices(["a", "b", "ab"], k=rng.randint(1, 3))) + rng.choice(["", "/"])
            matching = {
                key[0] for key in known if admission.claims[key].host in ("", host) and regexes[key].fullmatch(path)
            }
            assert len(matching & set(owners or "xyz")) <= 1
