"""Damage to text or bytes that keeps enough of them to get past a parser's first check."""


def mutated(chance, whole, pieces, most=3):
    for _ in range(chance.randint(1, most)):
        start = chance.randint(0, len(whole))
        end = min(len(whole), start + chance.choice([0, 0, 1, 1, 2, 4, 30]))
        elsewhere = chance.randint(0, len(whole))
        put = chance.choice([whole[:0], whole[elsewhere : elsewhere + 20], *chance.choices(pieces, k=4)])
        whole = whole[:start] + put + whole[end:]
    return whole
