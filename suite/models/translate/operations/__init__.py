"""The operations that can be translated, in one file for each family.

An operation's class holds its settings, and spells it for Keras and for torch. The converters after
it make it from torch's ATen operations. They take the builder `g` and then torch's own arguments.
Importing a family here registers its converters.
"""

from suite.models.translate.operations import (  # noqa: F401
    activations,
    attention,
    convolution,
    elementwise,
    indexing,
    linear,
    normalization,
    padding,
    pooling,
    randomness,
    recurrent,
    reductions,
    regularisers,
    scattering,
    shapes,
)
