"""Three routes on domains of their own, through Gateways: one with a key and a limit, one with a JWT, and one open."""

import os

import pulumi

from fissile_pulumi import ApiKey, Function, HttpTrigger

who = Function("who", code="./who.py", host="open.shop.test", gateway=os.environ["GATEWAY"])
guards = {
    "keyed": {"auth": "apikey", "rate_limit": "3/h", "gateway": True},
    "jwt": {"jwt_issuer": os.environ["ISSUER"], "jwt_audience": os.environ["AUDIENCE"], "gateway": True},
}
routes = {
    name: HttpTrigger(name, function=who, prefix="/", host=f"{name}.shop.test", **guards[name]) for name in guards
}
pulumi.export("urls", {name: route.url for name, route in (routes | {"open": who}).items()})
pulumi.export("key", ApiKey("partner", routes=[routes["keyed"]]).key)
