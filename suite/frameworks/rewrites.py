"""Reorders a model file's layers to get an equal result with less work, as the options ask."""

from collections.abc import Sequence
from dataclasses import replace

from suite.contract.layers import Layer
from suite.contract.options import Options

#: Layers whose output is a new tensor that their own backward pass does not read, so that a
#: ReLU may overwrite it.
MAY_OVERWRITE = ("conv", "dense", "batch_norm", "bias", "max_pool", "avg_pool", "residual")


def rewrite(layers: Sequence[Layer], options: Options) -> tuple[Layer, ...]:
    done: list[Layer] = []
    for layer in layers:
        if layer.kind == "residual":
            body, shortcut = rewrite(layer.body, options), rewrite(layer.shortcut, options)
            layer = replace(layer, body=body, shortcut=shortcut)
        after_pool: list[Layer] = []
        if layer.kind == "max_pool" and (options["pool_first"] or options["bias_last"]):
            # A maximum commutes with anything that keeps the order of one channel's values, so
            # ReLU and the bias can be applied to the pooled map, which is several times smaller.
            if done and done[-1].kind == "relu":
                after_pool.append(done.pop())
            if options["bias_last"] and done and done[-1].kind == "conv" and done[-1].bias:
                after_pool.insert(0, replace(done[-1], kind="bias"))
                done[-1] = replace(done[-1], bias=False)
        pooled = layer.output_shape
        done += [layer, *(replace(m, input_shape=pooled, output_shape=pooled) for m in after_pool)]
    return tuple(done)
