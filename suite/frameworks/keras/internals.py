"""Every private name of Keras that epochbench uses. Importing this file imports no framework."""

import contextlib
import sys
from functools import partial
from typing import Any

from suite.errors import Unavailable
from suite.frameworks.private import PrivateName

_name = partial(PrivateName, "Keras")
_OWN_MODEL, _PORT = "a Keras model from code", "writing a port"
_AS_IN_TORCH = "torch's definition of an optimizer"
_OWN_UPDATE = f"{_AS_IN_TORCH} or the option fused"
_SHARED_STATISTICS = "--sync-batch-norm"

# Attributes of a layer. `model.layers` does not look inside nested models and custom layers.
FLATTEN_LAYERS = _name("_flatten_layers", _OWN_MODEL)
INNER_LAYERS = _name("_layers", _OWN_MODEL)
OWN_TRAINABLE = _name("_trainable_variables", _OWN_MODEL)
OWN_NON_TRAINABLE = _name("_non_trainable_variables", f"parity on JAX, or {_OWN_MODEL},")
OWN_LOSSES = _name("_losses", _OWN_MODEL)
TAKES_TRAINING = _name("_call_has_training_arg", _OWN_MODEL)
MOMENTS = _name("_moments", _SHARED_STATISTICS)
REDUCTION_AXES = _name("_reduction_axes", _SHARED_STATISTICS)

# Attributes of a model.
FUNCTIONAL = _name("_functional", _PORT)
OPERATIONS = _name("_operations", _PORT)
NODES = _name("_nodes_by_depth", "a rewrite")
RUN_GRAPH = _name("_run_through_graph", "a rewrite")
COMPILED_LOSS = _name("_compile_loss", "a compiled model from a notebook")
LOSS_WEIGHTS = _name("_user_loss_weights", "a compiled model from a notebook")
SYMBOLIC_BUILD = _name("_maybe_symbolic_build", "--replicas")

# Attributes of an optimizer.
VARIABLE_INDEX = _name("_get_variable_index", _OWN_UPDATE)
MOMENTUMS = _name("_momentums", _OWN_UPDATE)
VELOCITIES = _name("_velocities", _OWN_UPDATE)
UPDATE_ALL = _name("_backend_update_step", _OWN_UPDATE)
ADD_TO_ACCUMULATORS = _name("_backend_increment_gradient_accumulators", _OWN_UPDATE)
RESET_ACCUMULATORS = _name("_backend_reset_gradient_accumulators", _OWN_UPDATE)
APPLY_DECAY = _name("_apply_weight_decay", _AS_IN_TORCH)
USES_DECAY = _name("_use_weight_decay", _AS_IN_TORCH)
IS_EXEMPT_FROM_DECAY = _name("_is_excluded_from_weight_decay", "weight decay")
RATE = _name("_learning_rate", "a schedule of your own")
BATCHES_SEEN = _name("_iterations", "--accumulate")

REGULARIZER = _name("_regularizer", _PORT)  # Of a variable.
# A variable's tensor. Its public `value` may be a cast copy.
TENSOR = _name("_value", _OWN_MODEL)

BACKEND_RANDOM = _name("keras.src.backend:random", _OWN_MODEL)
BACKEND_IMAGE = _name("keras.src.backend:ops.image", _PORT)
SET_MASK = _name("keras.src.backend.common.masking:set_keras_mask", _PORT)
DATA_ADAPTER = _name("keras.src.trainers.data_adapters:get_data_adapter", "a PyDataset")
VALIDATION_SPLIT = _name(
    "keras.src.trainers.data_adapters.array_slicing:train_validation_split", "your own fit"
)
IN_TF_GRAPH = _name("keras.src.utils.backend_utils:in_tf_graph", "your own fit")
LAZY_TENSORFLOW = _name("keras.src.utils.module_utils:tensorflow", "a quick start")
IS_AVAILABLE = _name("_available", "a quick start")


def unwrapped(value: Any) -> Any:
    """Returns the tensor of a Keras variable, and any other value as it is."""
    keras = sys.modules.get("keras")
    return TENSOR.of(value) if keras and isinstance(value, keras.Variable) else value


def keep_tensorflow_out() -> None:
    """Stops Keras on another backend from importing TensorFlow, which takes seconds and 600 MB.

    Keras would do so merely to test the type of a custom layer's arguments. No epoch changes.
    """
    with contextlib.suppress(Unavailable):
        IS_AVAILABLE.set(LAZY_TENSORFLOW.get(), False)
