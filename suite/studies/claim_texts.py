"""The published claims: what each says, where it is from and what it needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from suite.studies.claim_evidence import Evidence, Judgement
from suite.studies.claim_roles import (
    BATCHES,
    FRAMEWORKS,
    PER_SAMPLE,
    PIPELINES,
    PRELOAD,
    ROWS,
    TUNED_PIPELINES,
    WORKERS,
    Role,
)
from suite.studies.claim_rules import (
    addendum,
    batch_sampler,
    loader_bound,
    mixed_precision,
    preload,
    workers,
)


@dataclass(frozen=True)
class Claim:
    text: str
    source: str
    rule: str
    judge: Callable[[Evidence], Judgement]
    #: The contenders that it needs in each experiment.
    needs: Mapping[str, tuple[Role, ...]]
    made_for_gpu: bool = True
    needs_gpu: bool = False
    from_the_blog: bool = True


_SERIES = (
    'Ralph Moenchmeyer, "PyTorch / datasets / dataloader / data transfer to GPU" '
    "(machine-learning.anracom.com, 2025)"
)
CLAIMS = {
    "addendum": Claim(
        "Pure PyTorch can be faster overall than Keras on TensorFlow.",
        f"{_SERIES}, part I, addendum of 2025-03-24",
        "Reproduced if pure_torch is faster per epoch than keras_tf, stock against stock or tuned "
        "against tuned, with intervals widened for the two pairs. Not reproduced if it is slower "
        "or tied in both.",
        addendum,
        {"frameworks": FRAMEWORKS, "frameworks-tf32": FRAMEWORKS},
    ),
    "loader-bound": Claim(
        "For small models and batches, a per-sample CPU pipeline cannot keep the device busy.",
        f"{_SERIES}, part I",
        "Reproduced if the whole interval says that, at batch size 32, per_sample loses at least "
        "10% of its epoch against preload. Not reproduced if the whole interval says less.",
        loader_bound,
        dict.fromkeys(("batch-32", "pipelines", "batch-512"), (PRELOAD, PER_SAMPLE)),
    ),
    "preload": Claim(
        "Preloading all data to the device is the limit for every other pipeline.",
        f"{_SERIES}, parts I and III",
        "Each of five pipelines is timed alone, under the stock step and under the tuned step. "
        "Reproduced if per_sample is slower than preload under either step, no pipeline is ever "
        "faster, and each is slower or tied when loading alone. Not reproduced if any is ever "
        "faster, or per_sample is tied under both steps.",
        preload,
        {"pipelines": PIPELINES, "pipelines-tuned": TUNED_PIPELINES},
    ),
    "workers": Claim(
        "DataLoader workers speed up a per-sample pipeline.",
        f"{_SERIES}, part II",
        "Reproduced if per_sample, loading alone, is faster with a worker for each core (16 at "
        "most) than with none. Not reproduced if it is slower or tied.",
        workers,
        {"pipelines": (PER_SAMPLE, WORKERS)},
        made_for_gpu=False,
    ),
    "batch-sampler": Claim(
        "Indexing whole batches of an in-memory table is at least 10 times faster than rows.",
        '"Maximizing Efficiency: Loading Tabular Data with PyTorch DataLoader and BatchSampler" '
        "(3.07 s against 0.24 s)",
        "Reproduced if the whole interval of tensor_dataset's time over batch_sampler's, loading "
        "alone, is 10 or more. Not reproduced if all of it is below 10.",
        batch_sampler,
        {"table": (ROWS, BATCHES)},
        made_for_gpu=False,
        from_the_blog=False,
    ),
    "mixed-precision": Claim(
        "PyTorch's lead in float32 reverses under mixed precision.",
        "Ralph Moenchmeyer's first impressions (linux-blog.anracom.com/?p=19299)",
        "Reproduced if, in the stock or the tuned pair, pure_torch is faster than keras_tf in "
        "float32 and slower in float16. Not reproduced if the intervals rule that out in both.",
        mixed_precision,
        {"frameworks": FRAMEWORKS, "frameworks-16-bit": FRAMEWORKS},
        needs_gpu=True,
    ),
}
