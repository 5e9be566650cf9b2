"""On a cluster that has Fissile:

pulumi stack init demo
pulumi config set --secret key swordfish
pulumi up
fissile fn test --name signer --method POST -H Content-Type:application/json -b '{"text": "hello"}'

Where the router is exposed, the output `url` answers the same.
"""

import pulumi

from fissile_pulumi import Function

key = pulumi.Config().require_secret("key")
signer = Function("signer", code="./signer", route="/sign", methods=["POST"], variables={"KEY": key})
pulumi.export("url", signer.url)
