"""Kubernetes' rules for names, labels and annotations."""

import re
from collections.abc import Iterator, Mapping

from fissile.model.schema.fields import DNS_LABEL, DNS_SUBDOMAIN, LABEL_ADVICE, Metadata
from fissile.model.schema.rules import Violation, quoted

MAX_ANNOTATION_BYTES = 256 * 1024

_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?"

_SUBDOMAIN_ADVICE = "use 1 to 253 lower-case letters, digits, '-' and '.', with a letter or digit at each end"
_WORD_ADVICE = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_KEY_ADVICE = f"{_WORD_ADVICE}, after an optional prefix such as 'example.com/'"


def is_dns_label(text: str) -> bool:
    return len(text) <= 63 and bool(re.fullmatch(DNS_LABEL, text))


def is_dns_subdomain(text: str) -> bool:
    return len(text) <= 253 and bool(re.fullmatch(DNS_SUBDOMAIN, text))


def is_qualified_name(text: str) -> bool:
    prefix, slash, word = text.rpartition("/")
    return _is_word(word) and (not slash or is_dns_subdomain(prefix))


def metadata_violations(metadata: Metadata) -> Iterator[Violation]:
    """An empty namespace passes: the client or the request's path supplies it."""
    if not is_dns_subdomain(metadata.name):
        yield Violation("metadata.name", f"{quoted(metadata.name)} is not a valid name: {_SUBDOMAIN_ADVICE}")
    if metadata.namespace and not is_dns_label(metadata.namespace):
        yield Violation("metadata.namespace", f"{quoted(metadata.namespace)} is not a valid namespace: {LABEL_ADVICE}")
    yield from label_violations(metadata.labels, "metadata.labels")
    yield from annotation_violations(metadata.annotations, "metadata.annotations")
    for finalizer in metadata.finalizers:
        if not is_qualified_name(finalizer):
            yield Violation("metadata.finalizers", f"{quoted(finalizer)} is not a valid finalizer: {_KEY_ADVICE}")
    for owner in metadata.owner_references:
        if not (owner.api_version and owner.kind and owner.name and owner.uid):
            yield Violation("metadata.ownerReferences", "give each owner an apiVersion, a kind, a name and a uid")


def label_violations(labels: Mapping[str, str], path: str) -> Iterator[Violation]:
    for key, value in labels.items():
        if not is_qualified_name(key):
            yield Violation(path, f"{quoted(key)} is not a valid label key: {_KEY_ADVICE}")
        if value and not _is_word(value):
            yield Violation(path, f"{quoted(value)} is not a valid label value: {_WORD_ADVICE}")


def annotation_violations(annotations: Mapping[str, str], path: str) -> Iterator[Violation]:
    for key in annotations:
        if not is_qualified_name(key.lower()):
            yield Violation(path, f"{quoted(key)} is not a valid annotation key: {_KEY_ADVICE}")
    if sum(len((key + value).encode(errors="replace")) for key, value in annotations.items()) > MAX_ANNOTATION_BYTES:
        yield Violation(path, f"together they exceed {MAX_ANNOTATION_BYTES} bytes: keep large values in a ConfigMap")


def _is_word(text: str) -> bool:
    return len(text) <= 63 and bool(re.fullmatch(_WORD, text))
