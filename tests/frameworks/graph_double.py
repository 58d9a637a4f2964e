"""A CUDA graph's rules, on a CPU.

A capture notes the step's operations with the very tensors that they were given, and then undoes
their effects. A replay runs those operations again on that same memory, and no Python of the step.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from suite.frameworks.torch.graphs import Graph
from suite.models.inspect.host_work import as_if_capturing, why_not_capturable


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf)]


def address(tensor):
    return tensor.untyped_storage().data_ptr()


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.made, self.earlier = [], {}, {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if why := why_not_capturable(func, args):
            raise RuntimeError(f"not permitted when stream is capturing: {func} {why}")
        # Aliases keep the memory and the strides of this moment, whatever Python does later.
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        for tensor in tensors_in(given):
            if address(tensor) not in self.made and address(tensor) not in self.earlier:
                storage = tensor.untyped_storage()
                self.earlier[address(tensor)] = storage, storage.clone()
        result = func(*args, **(kwargs or {}))
        known = set(map(address, tensors_in(given)))
        outputs = [None if address(t) in known else t.detach() for t in tensors_in(result)]
        self.made |= {address(t): t.untyped_storage() for t in outputs if t is not None}
        if torch.Tag.inplace_view not in func.tags:
            self.operations.append((func, *given, outputs))
        return result

    def undo(self):
        for storage, before in self.earlier.values():
            storage.copy_(before)
        for storage in self.made.values():
            storage.fill_(0xFF)  # NaN, until a replay has written it.

    def replay(self):
        with torch.no_grad():
            for func, args, kwargs, outputs in self.operations:
                for buffer, value in zip(outputs, tensors_in(func(*args, **kwargs)), strict=True):
                    if buffer is not None:
                        buffer.untyped_storage().copy_(value.untyped_storage())


class CpuCapturer:
    def __init__(self):
        self.log = []

    def warm_up(self, step, tensors):
        self.log.append("warm-up")
        return step(*tensors)

    def capture(self, step, inputs):
        self.log.append("capture")
        with torch.random.fork_rng(devices=[]), as_if_capturing(), Tape() as tape:
            output = step(*inputs)
        tape.undo()

        def replay():
            self.log.append("replay")
            tape.replay()

        return Graph(replay, inputs, output)
