"""The GPU peers, as functions from queries on the host to neighbours on the host, which is nearvote's job too."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

_SCORES_AT_ONCE = 1 << 30


def build_peers(rows: np.ndarray) -> dict[str, Callable[[np.ndarray, int], np.ndarray]]:
    """Those that are installed. The names of the extra, lower-precision modes end in "bf16"."""
    if not find_spec("torch"):
        return {}
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"  # The CPU serves for a rehearsal.
    torch.set_float32_matmul_precision("high")  # TF32
    peers = {}
    for suffix, dtype in (("", torch.float32), (" bf16", torch.bfloat16)):
        resident = torch.from_numpy(rows).to(device).to(dtype)
        halves = (resident.float().square().sum(dim=1) / -2).to(dtype)

        def matmul(queries: np.ndarray, k: int, resident=resident, halves=halves) -> np.ndarray:
            blocks = (
                torch.from_numpy(queries)
                .to(device)
                .to(resident.dtype)
                .split(max(1, _SCORES_AT_ONCE // len(rows)))
            )
            return (
                torch.cat(
                    [torch.addmm(halves, block, resident.T).topk(k).indices for block in blocks]
                )
                .cpu()
                .numpy()
            )

        def flash(queries: np.ndarray, k: int, resident=resident, **options) -> np.ndarray:
            from flashlib import flash_knn

            placed = torch.from_numpy(queries).to(device).to(resident.dtype)
            return flash_knn(placed, resident, k, **options)[1].cpu().numpy()

        peers[f"torch{suffix}"] = matmul
        if find_spec("flashlib"):
            peers[f"FlashLib{suffix}"] = flash
            peers[f"FlashLib CuTe{suffix}"] = partial(
                flash, backend="cutedsl"
            )  # It rarely picks this itself.
    return peers
