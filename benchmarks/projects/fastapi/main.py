from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

app = FastAPI()


class Item(BaseModel):
    id: int
    name: str
    price: float
    currency: str


PRICES = {number: 1.5 * number for number in range(1, 101)}


def find(item_id: int, currency: str) -> Item:
    if item_id not in PRICES:
        raise HTTPException(404, "There is no such item.")
    return Item(id=item_id, name=f"Item {item_id}", price=PRICES[item_id], currency=currency)


@app.get("/items/{item_id}")
async def item(item_id: int, currency: str = "USD") -> Item:
    return find(item_id, currency)


@app.get("/sync/items/{item_id}")
def item_in_a_thread(item_id: int, currency: str = "USD") -> Item:
    return find(item_id, currency)
