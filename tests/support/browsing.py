"""A client that uses a site as a browser does: it keeps cookies, sends Referer, and follows links and forms."""

from html.parser import HTMLParser
from urllib.parse import urldefrag, urljoin, urlsplit

import httpx

from tests.support.certificates import trusting

_LINKS = {"a": "href", "link": "href", "script": "src", "img": "src"}


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.url, self.text = response, str(response.url), response.text
        self.links, self.forms = [], []
        if "html" in response.headers.get("content-type", ""):
            self.feed(self.text)

    def handle_starttag(self, tag, attributes):
        values = dict(attributes)
        if target := values.get(_LINKS.get(tag)):
            self.links.append(urldefrag(urljoin(self.url, target)).url)
        elif tag == "form":
            self.forms.append((urljoin(self.url, values.get("action") or ""), {}))
        elif tag == "input" and self.forms and values.get("name"):
            self.forms[-1][1][values["name"]] = values.get("value") or ""


class _Resolving(httpx.HTTPTransport):
    def __init__(self, address, verify):
        super().__init__(verify=verify)
        self._address = address

    def handle_request(self, request):
        url, named = request.url.copy_with(host=self._address), request.extensions | {"sni_hostname": request.url.host}
        sent = httpx.Request(request.method, url, headers=request.headers, stream=request.stream, extensions=named)
        return super().handle_request(sent)


class Browser:
    """With an `address`, every host's name leads there. It trusts the PEM `certificate`, or else any."""

    def __init__(self, address=None, certificate=None):
        transport = address and _Resolving(address, trusting(certificate) if certificate else False)
        self.client = httpx.Client(transport=transport, trust_env=False, timeout=90)

    def open(self, url, came_from=None, method="GET", **options):
        """Follows redirects, which must stay on the site, and must end in success."""
        headers = {"Accept": "text/html,*/*"} | ({"Referer": came_from.url} if came_from else {})
        if method != "GET":
            headers["Origin"] = _origin(url)
        response = self.client.request(method, url, headers=headers, follow_redirects=False, **options)
        for _ in range(10):
            if not (following := response.next_request):
                break
            assert _origin(str(following.url)) == _origin(url), f"{response.url} redirects to {following.url}"
            response = self.client.send(following, follow_redirects=False)
        assert response.is_success, f"{method} {response.url} gives {response.status_code}: {response.text[:2000]}"
        return Page(response)

    def submit(self, page, form=0, **values):
        action, fields = page.forms[form]
        return self.open(action, page, "POST", data=fields | values)

    def crawl(self, start, limit=200):
        """Every page and file on the site that can be reached from that page, by its link."""
        found, waiting = {start.url: start}, [start]
        while waiting and len(found) < limit:
            page = waiting.pop(0)
            for link in page.links:
                if link not in found and _origin(link) == _origin(start.url):
                    found[link] = self.open(link, page)
                    waiting.append(found[link])
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()


def _origin(url):
    return "{}://{}".format(*urlsplit(url))
