"""The GPU peers. Like nearvote, each takes queries on the host and returns neighbours there."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

Search = Callable[[np.ndarray], np.ndarray]

_SCORES_AT_ONCE = 1 << 30
_QUERIES_AT_ONCE = 1024


@dataclass(frozen=True)
class Peer:
    library: str
    precision: str
    """TF32 takes float32 rows and rounds them inside the tensor cores."""
    needs: tuple[str, ...]
    backend: str | None = None

    @property
    def name(self) -> str:
        return f"{self.library} {self.precision}"

    @property
    def compiles(self) -> bool:
        return self.backend is not None

    def missing(self) -> list[str]:
        return [module for module in self.needs if not find_spec(module)]

    def build(self, rows: np.ndarray, k: int) -> Search:
        import torch

        torch.set_float32_matmul_precision("high")
        dtype = torch.bfloat16 if self.precision == "bf16" else torch.float32
        resident = torch.from_numpy(rows).cuda().to(dtype)
        on_device = _flash(resident, k, self.backend) if self.compiles else _matmul(resident, k)
        torch.cuda.empty_cache()
        return lambda queries: on_device(torch.from_numpy(queries).cuda().to(dtype)).cpu().numpy()


PEERS = {
    peer.name: peer
    for peer in (
        Peer("FlashLib Triton", "TF32", ("torch", "flashlib"), "triton"),
        Peer("FlashLib Triton", "bf16", ("torch", "flashlib"), "triton"),
        # It refuses float32.
        Peer("FlashLib CuTe", "bf16", ("torch", "flashlib", "cutlass"), "cutedsl"),
        Peer("torch", "TF32", ("torch",)),
        Peer("torch", "bf16", ("torch",)),
    )
}


def _flash(rows, k: int, backend: str) -> Callable:
    from flashlib import flash_knn

    return lambda queries: flash_knn(queries, rows, k, backend=backend, return_distances=False)


def _matmul(rows, k: int) -> Callable:
    """The nearest rows have the highest q.x - |x|^2 / 2."""
    import torch

    halves = (rows.float().square().sum(dim=1) / -2).to(rows.dtype)

    def search_block(queries):
        width = _SCORES_AT_ONCE // len(queries)
        if width >= len(rows):
            return torch.addmm(halves, queries, rows.T).topk(k).indices
        scores = []
        indices = []
        for start in range(0, len(rows), width):
            part = slice(start, start + width)
            best = torch.addmm(halves[part], queries, rows[part].T).topk(k, sorted=False)
            scores.append(best.values)
            indices.append(best.indices + start)
        return torch.cat(indices, 1).gather(1, torch.cat(scores, 1).topk(k).indices)

    def search(queries):
        if len(queries) <= _QUERIES_AT_ONCE:
            return search_block(queries)
        return torch.cat([search_block(block) for block in queries.split(_QUERIES_AT_ONCE)])

    return search
