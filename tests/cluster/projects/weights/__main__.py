"""A weighted route, whose canary is made by other means."""

import pulumi

from fissile_pulumi import HttpTrigger

config = pulumi.Config()
shares = {"v2": 100, "v3": 0} if config.get_bool("next") else {"v1": 100, "v2": 0}
methods = ["GET", *(["POST"] if config.get_bool("post") else [])]
HttpTrigger("weighted", function=shares, route="/weighted", methods=methods, namespace="default", wait=False)
