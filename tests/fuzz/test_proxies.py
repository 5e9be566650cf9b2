"""NO_PROXY: no entry is an error, and a range holds exactly the addresses that share its first bits."""

from ipaddress import IPv4Address, IPv6Address

from fissile.http.proxies import proxy_for
from tests.fuzz.mutations import mutated

SOUND = ["192.0.2.0/24,.a.test:443", "[2001:db8::1]:443, *.b.test", "2001:db8::/32"]
PIECES = [*",.:/[]*% \t\0\udc80\u0663\u00fc", "9" * 5000, "::", "xn--"]


def is_direct(host, no_proxy):
    return proxy_for(f"https://{host}", {"HTTPS_PROXY": "proxy.test", "NO_PROXY": no_proxy}) is None


def test_a_range_holds_the_addresses_with_its_prefix_whatever_stands_beside_it(holds):
    def draw(chance):
        kind, bits = chance.choice([(IPv4Address, 32), (IPv6Address, 128)])
        start = chance.getrandbits(bits) | 1 << bits - 1  # never loopback
        address = start ^ 1 << chance.randrange(bits - 1)
        return kind, bits, start, chance.randint(0, bits), address, mutated(chance, chance.choice(SOUND), PIECES)

    def check(case):
        kind, bits, start, length, address, other = case
        host = str(kind(address)) if bits == 32 else f"[{kind(address)}]"
        is_within = (start ^ address) >> bits - length == 0
        assert is_direct(host, f"{other},{kind(start)}/{length}") == (is_within or is_direct(host, other))
        assert is_direct("c.a.test", f"{other},a.test")
        return is_within

    holds(check, draw, 1000)
