"""The admission webhook. The controllers make the same checks, so its outage blocks nobody."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import pulumi
from msgspec import Meta
from pulumi import Input, Output

from fissile.model import kinds, unsupported
from fissile.model.names import WEBHOOK_SECRET
from fissile.model.schema.fields import Json
from fissile.settings import webhook
from fissile.settings.webhook import SERVICE, WEBHOOK, WebhookSettings
from fissile_pulumi import certificates
from fissile_pulumi.foundation import Foundation
from fissile_pulumi.manifests import secrets
from fissile_pulumi.manifests.meta import manifest, present
from fissile_pulumi.manifests.role import ConfiguredRole, Mount, Service
from fissile_pulumi.parts.part import Part
from fissile_pulumi.settings.parse import checked
from fissile_pulumi.settings.values import Conflicts, Generation, Secret, Section, Text
from fissile_pulumi.settings.workload import WorkloadArgs

CONFIGURATION = "fission-validating-webhooks"
LABELS = {"application": "fission-webhook"}


class OwnCertificate(Section, frozen=True, kw_only=True):
    certificate: Text  # the certificate as PEM, for the name webhook-service.NAMESPACE.svc
    key: Secret  # its key as PEM
    authority: Text  # the CA certificate that signed it, as PEM


class WebhookArgs(WorkloadArgs, frozen=True, kw_only=True):
    # The port in its pods. The kubelet has this one too, so choose another where they use `hostNetwork` or run on
    # Fargate.
    port: Annotated[int, Meta(ge=1024, le=65535)] = WebhookSettings().port
    generation: Generation = 1  # raise it for a new generated certificate
    cert_manager: bool = False  # have cert-manager issue and renew the certificate
    own_certificate: OwnCertificate | None = None  # your own certificate, in place of a generated one

    def conflicts(self) -> Conflicts:
        yield from super().conflicts()
        if self.cert_manager and self.own_certificate:
            yield "certManager", "cannot be set beside ownCertificate; remove one"


class Webhook(Part):
    """The admission webhook, with its certificate and its registration."""

    def __init__(
        self,
        name: str,
        foundation: Foundation,
        args: WebhookArgs | None = None,
        *,
        hosted: bool = False,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        args = checked(args or WebhookArgs())
        super().__init__(name, foundation, opts)
        settings = WebhookSettings(port=args.port)
        self._ca_certificate: Input[str] | None = None
        needs = _from_cert_manager(self.namespace) if args.cert_manager else [self._certificate(args)]
        ca = self._ca_certificate
        role = ConfiguredRole(
            WEBHOOK,
            settings=[settings],
            mounts=[Mount.secret(WEBHOOK_SECRET, settings.cert_dir)],
            # It would reload a new one, but only when the kubelet delivers that, up to minutes after it is trusted.
            restart_on={} if ca is None else {"ca": foundation.fingerprint({"ca": ca})},
            more_services=[Service(name=SERVICE, port=443, target=settings.port, open_to="anyone", labels=LABELS)],
            labels=LABELS,
        )
        self.serve(role, args, after=self.add_all(needs), hosted=hosted)

    def running(self) -> None:
        for configuration in configurations(self.namespace, self._ca_certificate):
            self.add(configuration, [self.workload, self.services[SERVICE]])

    def _certificate(self, args: WebhookArgs) -> Json:
        pair: dict[str, Input[str]]
        if own := args.own_certificate:
            self._ca_certificate, pair = own.authority, {"tls.crt": own.certificate, "tls.key": own.key}
        else:
            fresh = certificates.self_signed(_host(self.namespace))
            kept = self.keep(f"certificate-{self.namespace}-{args.generation}", fresh)
            self._ca_certificate = Output.unsecret(kept["certificate"])
            pair = {"tls.crt": kept["certificate"], "tls.key": kept["key"]}
        return secrets.secret(self.namespace, WEBHOOK_SECRET, pair, "kubernetes.io/tls")


def configurations(namespace: str, ca_certificate: Input[str] | None) -> Iterator[Json]:
    """With no `ca_certificate`, cert-manager fills that in."""
    bundle = None if ca_certificate is None else Output.from_input(ca_certificate).apply(secrets.encoded)
    injected = {"cert-manager.io/inject-ca-from": f"{namespace}/{WEBHOOK_SECRET}"} if ca_certificate is None else {}

    def hook(name: str, path: str, targets: Sequence[kinds.Kind[Any]], operations: list[str]) -> Json:
        group, version, plurals = targets[0].group, targets[0].version, [kind.plural for kind in targets]
        rule = {"apiGroups": [group], "apiVersions": [version], "resources": plurals, "operations": operations}
        service = {"namespace": namespace, "name": SERVICE, "path": path}
        return {
            "name": f"{name}.{group}",
            "clientConfig": present(service=service, caBundle=bundle),
            "rules": [rule | {"scope": "Namespaced"}],
            "failurePolicy": "Ignore",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "timeoutSeconds": 3,
        }

    version = "admissionregistration.k8s.io/v1"
    refuse = hook("unsupported", webhook.UNSUPPORTED_PATH, [kinds.FUNCTION], ["CREATE"])
    refuse["rules"][0] |= {"resources": list(unsupported.PLURALS), "scope": "*"}
    hooks = [refuse] + [
        hook(f"v{kind.name.lower()}", webhook.validate_path(kind), [kind], ["CREATE", "UPDATE"])
        for kind in kinds.USER_KINDS
    ]
    yield manifest(version, "ValidatingWebhookConfiguration", None, CONFIGURATION, annotations=injected, webhooks=hooks)
    # Only an update that would otherwise conflict waits for it.
    sent, live = "object.metadata.resourceVersion", "oldObject.metadata.resourceVersion"
    rebase = hook("rebase", webhook.REBASE_PATH, kinds.FISSION_KINDS, ["UPDATE"])
    hooks = [rebase | {"matchConditions": [{"name": "stale", "expression": f"has({sent}) && {sent} != {live}"}]}]
    # Only an update that sends back part of the status, as Fission's CLI does, waits for it.
    drops = "has(object.status) && has(oldObject.status) && oldObject.status.exists(key, !(key in object.status))"
    keep = hook("own-fields", webhook.OWN_FIELDS_PATH, kinds.FISSION_KINDS, ["UPDATE"])
    hooks.append(keep | {"matchConditions": [{"name": "drops", "expression": drops}]})
    yield manifest(
        version, "MutatingWebhookConfiguration", None, "fissile-updates", annotations=injected, webhooks=hooks
    )


def _from_cert_manager(namespace: str) -> Iterator[Json]:
    yield manifest("cert-manager.io/v1", "Issuer", namespace, "fissile-webhook", spec={"selfSigned": {}})
    issuer = {"kind": "Issuer", "name": "fissile-webhook"}
    spec = {"secretName": WEBHOOK_SECRET, "dnsNames": [_host(namespace)], "issuerRef": issuer}
    yield manifest("cert-manager.io/v1", "Certificate", namespace, WEBHOOK_SECRET, spec=spec)


def _host(namespace: str) -> str:
    return f"{SERVICE}.{namespace}.svc"
