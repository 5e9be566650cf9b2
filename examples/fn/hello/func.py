import json

from fdk import response


def handler(ctx, data=None):
    name = json.loads(data.getvalue() or "{}").get("name", "world")
    message = f"{ctx.Config()['GREETING']}, {name}!"
    return response.Response(ctx, json.dumps({"message": message}), headers={"Content-Type": "application/json"})
