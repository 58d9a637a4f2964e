"""The operations that can be translated, in one file for each family.

An operation's class holds its settings, and spells it for Keras and for torch. The handlers after
it recognise it among the torch functions that a model calls. They take the recorder `r`, the
result `y` and then torch's own arguments. Importing a family here registers its handlers.
"""

from suite.models.translate.operations import (  # noqa: F401
    activations,
    arithmetic,
    convolution,
    dropout,
    normalization,
    pooling,
    sequences,
    shapes,
)
