"""Is a generated Transformer as fast as KerasHub's? `python benchmarks/text_ports.py PORT.py`.

`PORT.py` is the Keras port of `distilbert-base-uncased` as a classifier, or of `distilgpt2`. It and
KerasHub's model of that size take turns at training steps, on the backend that `KERAS_BACKEND`
names. It needs `pip install keras-hub` and an idle machine, and exits 1 if the ratio is over 1.1.
"""

import runpy
import statistics
import sys
import time

import keras
import keras_hub
import numpy as np

SAMPLES, STEPS = 4, 8


def main(file: str) -> float:
    port = runpy.run_path(file)["build"]()
    ids = np.random.default_rng(0).integers(1000, 30_000, (SAMPLES, port.inputs[0].shape[1]))
    mask, models = np.ones_like(ids), keras_hub.models
    if len(port.output_shape) == 3:
        backbone = models.GPT2Backbone(50257, 6, 12, 768, 3072)
        own, x, y = models.GPT2CausalLM(backbone, preprocessor=None), ids, ids
    else:
        backbone = models.DistilBertBackbone(30522, 6, 12, 768, 3072)
        own = models.DistilBertTextClassifier(backbone, port.output_shape[-1], preprocessor=None)
        x, y = {"input_ids": ids, "attention_mask": mask}, ids[:, 0] % 2
    pairs = (port, x), (own, {"token_ids": ids, "padding_mask": mask})
    for model, _ in pairs:
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        keras.Model.compile(model, keras.optimizers.Adam(5e-5), loss)
    seconds: list[list[float]] = [[], []]
    for _ in range(2 + STEPS):
        for (model, inputs), times in zip(pairs, seconds, strict=True):
            began = time.perf_counter()
            keras.Model.train_on_batch(model, inputs, y)
            times.append(time.perf_counter() - began)
    ratio = statistics.median(a / b for a, b in list(zip(*seconds, strict=True))[2:])
    print(
        f"On {keras.backend.backend()}, the port's step of {statistics.median(seconds[0]):.2f} s "
        f"takes {ratio:.2f} times as long as KerasHub's. They have {port.count_params():,} and "
        f"{own.count_params():,} parameters."
    )
    return ratio


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) > 1.1)
