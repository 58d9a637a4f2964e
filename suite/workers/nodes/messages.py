"""The former home of these functions. Import them from `suite.engine.nodes`."""

from suite.engine.nodes import pack_job, unpack_job

__all__ = ["pack_job", "unpack_job"]
