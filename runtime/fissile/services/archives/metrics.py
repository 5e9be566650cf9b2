"""The metrics of the archive API."""

from collections import Counter

from fissile.base.metrics import Metric, render

REQUESTS = Metric("fissile_storage_requests_total", "counter", "Requests to the storage service.", ("method", "code"))
OPEN_REQUESTS = Metric("fissile_storage_open_requests", "gauge", "Requests that the storage service is serving.")
RECEIVED = Metric("fissile_storage_received_bytes_total", "counter", "Bytes of archives that were stored.")
SENT = Metric("fissile_storage_sent_bytes_total", "counter", "Bytes of archives that were downloaded.")
BROKEN_DOWNLOADS = Metric("fissile_storage_broken_downloads_total", "counter", "Archive downloads that ended early.")


class ArchiveMetrics:
    def __init__(self) -> None:
        # A rate needs a sample from before the first failure.
        self.requests = Counter({(method, code): 0 for method in ("GET", "POST", "PUT") for code in (503, 507)})
        self.open = self.received_bytes = self.sent_bytes = self.broken_downloads = 0

    def exposition(self) -> str:
        return render(
            {
                REQUESTS: {(method, str(code)): count for (method, code), count in self.requests.items()},
                OPEN_REQUESTS: self.open,
                RECEIVED: self.received_bytes,
                SENT: self.sent_bytes,
                BROKEN_DOWNLOADS: self.broken_downloads,
            }
        )
