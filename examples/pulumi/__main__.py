"""On a cluster that has Fissile:

pulumi stack init demo
pulumi config set --secret key swordfish
pulumi up
curl --json '{"text": "hello"}' "$(pulumi stack output url)"
"""

import pulumi

from fissile_pulumi import Function

key = pulumi.Config().require_secret("key")
signer = Function("signer", code="./signer", route="/sign", methods=["POST"], variables={"KEY": key})
pulumi.export("url", signer.url)
