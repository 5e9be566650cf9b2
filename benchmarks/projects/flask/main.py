from flask import Flask, abort, request

app = Flask(__name__)

PRICES = {number: 1.5 * number for number in range(1, 101)}


@app.get("/items/<int:item_id>")
def item(item_id):
    if item_id not in PRICES:
        abort(404)
    currency = request.args.get("currency", "USD")
    return {"id": item_id, "name": f"Item {item_id}", "price": PRICES[item_id], "currency": currency}
