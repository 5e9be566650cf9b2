"""The database of invocations, history and key-value data.

`base` has the interface. `queue`, `history`, `keys` and `upkeep` have the operations, whose SQL both engines run.
`sqlite`, `postgres` and `remote` carry them out.
"""
