"""Installs the platform as the stack's file describes it. docs/reference/settings.md lists the settings."""

import pulumi

from fissile_pulumi import Platform, PlatformArgs
from fissile_pulumi.settings.stack import from_stack_config

platform = Platform("fissile", from_stack_config(PlatformArgs))

pulumi.export("namespace", platform.namespace)
pulumi.export("routerUrl", platform.router_url)
if platform.router.certificate:
    pulumi.export("routerCertificate", platform.router.certificate)
pulumi.export("report", platform.report)
if platform.bucket:
    pulumi.export("bucket", platform.bucket)
    pulumi.export("bucketPolicy", platform.bucket_policy)
if platform.password:
    pulumi.export("password", platform.password)
