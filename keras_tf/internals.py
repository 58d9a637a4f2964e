"""Every private name of TensorFlow that epochbench uses."""

from functools import partial

from suite.frameworks.private import PrivateName

_tensorflow = partial(PrivateName, "TensorFlow")

DEVICE_ITERATORS = _tensorflow("tensorflow.python.data.ops.multi_device_iterator_ops", "--replicas")
DEVICE_DATASET = _tensorflow("_create_device_dataset", "--replicas")  # It is in that module.
LOCAL_DEVICES = _tensorflow(
    "tensorflow.python.client.device_lib:list_local_devices", "reading a GPU's free memory"
)
USES_ONEDNN = _tensorflow(
    "tensorflow.python.util._pywrap_util_port:IsMklEnabled", "the option onednn"
)
PROFILE = _tensorflow("tensorflow.tsl.profiler.protobuf.xplane_pb2:XSpace", "explain")
XLA_PROGRAM = _tensorflow("tensorflow.compiler.xla.service.hlo_pb2:HloProto", "explain")
