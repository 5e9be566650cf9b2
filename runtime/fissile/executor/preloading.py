"""Which functions a preloaded worker may serve, and which such workers the budget has room for."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from fissile.executor.plan import Plan
from fissile.model import names

K = TypeVar("K", bound=Hashable)

# Compiled code reads these, where the runtime cannot see it.
_TUNING_PREFIXES = (
    *("OMP_", "GOMP_", "KMP_", "OPENBLAS_", "GOTO_", "MKL_", "BLIS_", "VECLIB_", "NUMEXPR_", "NPY_", "NUMPY_"),
    *("CUDA_", "TF_", "TORCH_", "PYTORCH_", "XLA_", "ORT_", "GRPC_", "ARROW_", "POLARS_", "RAYON_", "OPENCV_"),
    *("GDAL_", "PROJ_", "OPENSSL_", "SSL_CERT_", "LC_", "PYTHON"),
)
_TUNING_NAMES = ("TZ", "LANG")
_FUNCTIONS_FOLDERS = ("/userfunc", "/secrets", "/configs")
_EVERY_VARIABLE = "*"
# What a worker counts for at least, as its libraries could make it report anything.
LEAST_BYTES = 32 * 1024 * 1024

_Names = Annotated[frozenset[Annotated[str, Meta(max_length=255)]], Meta(max_length=2000)]


class Imported(Struct, frozen=True):
    """`wire.orders.Imported`, checked: a tenant can run a pod that answers anything."""

    memory: int
    variables: _Names
    names: _Names


class Survey(Struct, frozen=True):
    """`wire.orders.Survey`, checked."""

    key: Annotated[str, Meta(max_length=64)]
    own_names: _Names
    own_code: str = ""
    imported: Imported | None = None


def tuning(plan: Plan) -> dict[str, str]:
    """The function's variables that are set before its libraries are imported, and so are part of the key."""
    variables = plan.inputs.variables.items()
    return {name: value for name, value in variables if name.startswith(_TUNING_PREFIXES) or name in _TUNING_NAMES}


def may_preload(plan: Plan) -> bool:
    function, early = plan.spec.function, tuning(plan)
    if function.executor != "poolmgr" or plan.shared or not plan.pool.size:
        return False
    if plan.function.annotations.get(names.PRELOAD, "").lower() == "false":
        return False
    if any(variable.value_from.secret_key_ref and variable.name in early for variable in function.env):
        return False
    return not any(folder in value for value in early.values() for folder in _FUNCTIONS_FOLDERS)


def fits(plan: Plan, survey: Survey, imported: Imported) -> bool:
    """Whether the imports would have gone the same way with the function's files and variables in place."""
    late = plan.inputs.variables.keys() - tuning(plan).keys()
    missed = late if _EVERY_VARIABLE in imported.variables else late & imported.variables
    return not missed and not survey.own_names & imported.names


@dataclass(frozen=True)
class Claim(Generic[K]):
    key: K
    namespace: str
    memory: int
    last_used: float


def within_budget(claims: Iterable[Claim[K]], total: int, per_namespace: int) -> list[K]:
    """The most recently used that there is room for, in that order."""
    kept, spent = [], Counter[str]()
    for claim in sorted(claims, key=lambda each: -each.last_used):
        memory = max(claim.memory, LEAST_BYTES)
        if memory <= total and spent[claim.namespace] + memory <= per_namespace:
            kept.append(claim.key)
            total -= memory
            spent[claim.namespace] += memory
    return kept
