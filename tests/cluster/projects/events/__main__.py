"""A release by canary, with a timer and a watch."""

import pulumi

from fissile_pulumi import Canary, Function, TimeTrigger, WatchTrigger

config = pulumi.Config()
release = config.get_int("release") or 2
old, new = (Function(f"shop-v{number}", code="./hello.py") for number in (release - 1, release))
methods = ["GET", *(["POST"] if config.get_bool("post") else [])]

pulumi.export("url", Canary("shop", old=old, new=new, route="/shop", methods=methods, step=100, interval="1s").url)
pulumi.export("timer", TimeTrigger("nightly", function=new, cron="@daily").ready)
pulumi.export("watch", WatchTrigger("jobs", function=new, type="job", selector={"app": "none"}).ready)
