"""Every private name of torch that epochbench uses. Importing this file imports no framework."""

from collections.abc import Callable
from functools import partial
from typing import Any

from suite.frameworks.private import PrivateName

_torch = partial(PrivateName, "torch")
_OWN_MODEL, _COMPILE = "a model from code", "the option compile"

DISPATCH_MODE = _torch("torch.utils._python_dispatch:TorchDispatchMode", _OWN_MODEL)
TREE_LEAVES = _torch("torch.utils._pytree:tree_leaves", _OWN_MODEL)
TREE_MAP = _torch("torch.utils._pytree:tree_map", "writing a port")
DECOMPOSITIONS = _torch("torch._decomp:decomposition_table", "writing a port")
LOADER_ITERATOR = _torch("torch.utils.data.dataloader:_BaseDataLoaderIter", "a script")
FETCHER = _torch("torch.utils.data._utils.fetch:_MapDatasetFetcher", "a script")
DYNAMO_CONFIG = _torch("torch._dynamo:config", _COMPILE)
DYNAMO_COUNTERS = _torch("torch._dynamo.utils:counters", _COMPILE)
INDUCTOR_CONFIG = _torch("torch._inductor.config:triton", "compile=cudagraphs")
ONEDNN_LINEAR = _torch("torch:ops.mkldnn._linear_pointwise.default", "the option onednn_matmul")

# Settings in those two configurations.
DYNAMIC_SHAPES = _torch("automatic_dynamic_shapes", _COMPILE)
CUDA_GRAPHS = _torch("cudagraphs", "compile=cudagraphs")

SCHEMA = _torch("_schema", _OWN_MODEL)  # An operation's signature.
CLIP = _torch("_clip_grads_with_norm_", _OWN_MODEL)  # In torch.nn.utils.clip_grad.
IS_CAUSAL = _torch("_detect_is_causal_mask", "writing a port")  # In nn.modules.transformer.
INNER_SCHEDULES = _torch("_schedulers", "a script")
VIEWED = _torch("_base", _OWN_MODEL)  # The tensor that a view belongs to.
UNCOMPILED = _torch("_orig_mod", "a compiled model")

# A module's dictionaries of hooks. Those for all modules have `_global` before these names.
HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")

#: Operations on all tensors of a list, by their names.
FOREACH = {
    name: _torch(f"torch:_foreach_{name}", "an optimizer with the other framework's definition")
    for name in "add add_ addcdiv_ addcmul_ div_ lerp_ mul mul_ sqrt sqrt_".split()  # noqa: SIM905
}

# Operations, as the dispatcher names them.
SET_GRAD_ENABLED = "_set_grad_enabled"
READ_VALUE = "_local_scalar_dense"
FUSED_LAYERS = (
    "mkldnn_rnn_layer",
    "_native_multi_head_attention",
    "_transformer_encoder_layer_fwd",
)
FUSED_ATTENTION = "_scaled_dot_product_flash_attention_for_cpu"
FUSED_ATTENTION_BACKWARD = "_scaled_dot_product_flash_attention_for_cpu_backward"


def dispatch_mode(run: Callable[[Any, Any, Any], Any]) -> Any:
    """A context in which each of torch's operations goes through `run(operation, args, kwargs)`."""

    class Mode(DISPATCH_MODE.get()):  # type: ignore[misc]
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            return run(func, args, kwargs or {})

    return Mode()
