"""What the archives' API counts."""

from collections import Counter

from fissile.base.metrics import family, labels


class ArchiveMetrics:
    def __init__(self) -> None:
        # A rate needs a sample from before the first failure.
        self.requests = Counter({(method, code): 0 for method in ("GET", "POST", "PUT") for code in (503, 507)})
        self.open = self.received_bytes = self.sent_bytes = self.broken_downloads = 0

    def exposition(self) -> str:
        requests = [("", labels({"method": m, "code": str(code)}), count) for (m, code), count in self.requests.items()]
        return family("fissile_storage_requests_total", "counter", "Requests, by their answer.", requests) + "".join(
            family(f"fissile_storage_{name}", type_, help_, [("", "", value)])
            for name, type_, help_, value in (
                ("open_requests", "gauge", "Requests in progress.", self.open),
                ("received_bytes_total", "counter", "Of archives that were stored.", self.received_bytes),
                ("sent_bytes_total", "counter", "Of archives that were downloaded.", self.sent_bytes),
                ("broken_downloads_total", "counter", "Downloads that ended early.", self.broken_downloads),
            )
        )
