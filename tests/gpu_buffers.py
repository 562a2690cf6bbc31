"""Address checkers see nothing inside a pool or a lane's scratch. This turns both off."""

from types import SimpleNamespace


def separate_buffers():
    """Give every array on the card an allocation of its own, of exactly its size."""
    import cupy

    from nearvote_kernels.cuda import lane, memory

    def allocate_each(_lane, specs):
        return {name: memory.allocate(spec) for name, spec in specs.items()}

    memory._pool = SimpleNamespace(malloc=cupy.cuda.Memory)
    memory.power_of_two_from = lambda n_bytes: n_bytes
    lane.Lane._on_device = allocate_each
    lane._MOST_PROGRAMS = 1
