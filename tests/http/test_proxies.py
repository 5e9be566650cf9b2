import pytest

from fissile.http import proxies

PROXY = "http://proxy.test:3128"


@pytest.mark.parametrize(
    ("no_proxy", "direct", "proxied"),
    [
        ("", "localhost LOCALHOST:8 127.0.0.1 127.9.9.9 [::1]", "a.test 192.0.2.1 127.test"),
        ("*", "a.test 192.0.2.1 [2001:db8::1]", ""),
        ("b.test, *", "a.test", ""),
        ("192.0.2.0/25", "192.0.2.0 192.0.2.127:6443 [::ffff:192.0.2.1]", "192.0.2.128 a.test [2001:db8::1]"),
        ("192.0.2.77/24", "192.0.2.1", "198.51.100.1"),
        ("2001:DB8::/48", "[2001:db8:0:ffff::1]:6443", "[2001:db8:1::1] 192.0.2.1"),
        ("192.0.2.1", "192.0.2.1 192.0.2.1:8", "192.0.2.10 192.0.2.2"),
        ("192.0.2.1:443", "192.0.2.1 192.0.2.1:443", "192.0.2.1:6443"),
        ("2001:db8::1", "[2001:db8:0::1] [2001:db8::1]:8", "[2001:db8::2]"),
        ("[2001:db8::1]:6443", "[2001:db8::1]:6443", "[2001:db8::1]"),
        ("A.test", "a.test A.TEST:8 b.a.test", "ba.test a.test.b"),
        (".a.test", "b.a.test c.b.a.test", "a.test ba.test"),
        ("*.a.test", "b.a.test", "a.test"),
        ("a.test:6443,.b.test:443", "a.test:6443 b.a.test:6443 a.b.test", "a.test a.b.test:6443"),
        ("bücher.test", "xn--bcher-kva.test bücher.test", "bucher.test"),
        (" a.test ,,\t192.0.2.0/24 ", "a.test 192.0.2.9", "b.test"),
        ("2.1,192.0.2.0/33,192.0.2.0/24:443,:443,.,*.,[,a.test:x,/,\udc80", "", "192.0.2.1 a.test a.test."),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(no_proxy, direct, proxied):
    variables = {"HTTPS_PROXY": PROXY, "NO_PROXY": no_proxy}
    expected = dict.fromkeys(direct.split()) | dict.fromkeys(proxied.split(), PROXY)
    assert {host: proxies.proxy_for(f"https://{host}/path", variables) for host in expected} == expected


@pytest.mark.parametrize(
    ("url", "variables", "chosen"),
    [
        ("https://a.test", {}, None),
        ("https://a.test", {"HTTP_PROXY": PROXY}, None),
        ("http://a.test", {"HTTPS_PROXY": PROXY}, None),
        ("http://a.test", {"http_proxy": "proxy.test:3128"}, PROXY),
        ("http://a.test", {"http_proxy": PROXY, "no_proxy": "a.test:80"}, None),
        ("https://a.test", {"HTTPS_PROXY": PROXY, "https_proxy": "other.test"}, PROXY),
        ("https://a.test", {"HTTPS_PROXY": "", "https_proxy": PROXY}, PROXY),
        ("https://a.test", {"HTTPS_PROXY": PROXY, "NO_PROXY": "b.test", "no_proxy": "a.test"}, PROXY),
    ],
)
def test_each_scheme_has_its_variable_and_upper_case_comes_first(url, variables, chosen):
    assert proxies.proxy_for(url, variables) == chosen


@pytest.mark.parametrize(
    ("endpoint", "given"),
    [
        (None, None),
        ("http://a.test:port", None),
        ("http://192.0.2.1:9000", {}),
        ("http://198.51.100.1:9000", {"http": PROXY, "https": PROXY}),
    ],
)
def test_boto3_is_told_where_it_has_an_endpoint(endpoint, given):
    assert proxies.for_boto3(endpoint, {"HTTP_PROXY": PROXY, "NO_PROXY": "192.0.2.0/24"}) == given
    assert proxies.for_boto3(endpoint, {}) is None
