"""Code that is uploaded and needs no build. The test writes the folder."""

import pulumi

from fissile_pulumi import Function

pulumi.export("url", Function("large", code="./large", route="/large").url)
