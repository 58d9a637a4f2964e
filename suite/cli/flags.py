"""The flags that the commands and `tox -e bench` share. `Settings` checks their values."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from suite.contract.optimizer_kinds import OPTIMIZERS
from suite.contract.task import TASKS
from suite.errors import BadInput


@dataclass(frozen=True)
class Flag:
    name: str
    metavar: str
    help: str
    type: type = str

    @property
    def spelling(self) -> str:
        return "--" + self.name.replace("_", "-")


READING = (
    Flag("samples", "N", "Use a seeded subset of N training samples.", int),
    Flag("normalize", "HOW", "half (default), unit, none, dataset, or MEANS/DEVIATIONS."),
    Flag("image_size", "N", "Resize images to N x N.", int),
    Flag("channels", "N", "The images' channels. 1 converts to grey, and 3 to RGB.", int),
    Flag("label", "COLUMN", "The labels' column or array. Separate several columns by commas."),
    Flag("drop", "COLUMNS", "A table's columns to leave out, separated by commas."),
    Flag("decimal", "point|comma", "The decimal mark, if a table leaves it open."),
    Flag("encoding", "NAME", "Of text files, such as cp1252. By default it is detected."),
    Flag("quotes", "csv|text", "Whether quotation marks enclose cells, if a table leaves it open."),
    Flag("task", "TASK", f"{', '.join(TASKS)} or text_to_text. By default the targets decide."),
    Flag("inputs", "KIND", "images, table, sequence or tokens. By default the data decides."),
    Flag("extra_inputs", "NAMES", "Further arrays for the model. By default its arguments decide."),
    Flag("tokenizer", "hf:NAME", "For text. By default the model's own, or else characters."),
    Flag("max_length", "N", "The most tokens in a sample of text. Default 128.", int),
    Flag("seed", "N", "For the subset, the weights and the order. Default 0.", int),
)
RECIPE = (
    Flag("optimizer", "NAME", f"{', '.join(OPTIMIZERS)} or FILE.py:FUNCTION. Default adam."),
    Flag("learning_rate", "RATE", "Default 0.001, 0.01 for sgd, and 5e-5 for hf: models.", float),
    Flag("momentum", "SHARE", "Default 0.9 for sgd, and 0 for rmsprop.", float),
    Flag("nesterov", "", "Nesterov momentum, for sgd.", bool),
    Flag("betas", "B1,B2", "For adam and adamw. Default 0.9,0.999."),
    Flag("epsilon", "NUMBER", "For adam, adamw and rmsprop. Default 1e-8.", float),
    Flag("rho", "SHARE", "For rmsprop; torch calls it alpha. Default 0.99.", float),
    Flag("weight_decay", "RATE", "Default 0.01 for adamw, and else 0.", float),
    Flag("no_bias_decay", "", "Exempt biases and normalisation layers from weight decay.", bool),
    Flag("lr_schedule", "KIND", "constant (default), cosine, linear or step."),
    Flag("warmup_steps", "N", "Raise the learning rate from 0 over N updates.", int),
    Flag("decay_steps", "N", "The schedule's updates. Default: those of ten epochs.", int),
    Flag("clip_norm", "NORM", "Clip the gradients by their global norm.", float),
    Flag("accumulate", "N", "Update once for every N batches.", int),
    Flag("label_smoothing", "SHARE", "Spread this share of each label over all classes.", float),
    Flag("class_weights", "WEIGHTS", "One number for each class, such as 1,5, or balanced."),
    Flag("torch_loss", "FILE.py:FUNCTION", "Your loss, which takes (outputs, targets)."),
    Flag("keras_loss", "FILE.py:FUNCTION", "Your loss, which takes (y_true, y_pred)."),
    Flag("loss", "task|model", "The task's usual loss, or the one that the model returns."),
)
WORKLOAD = (
    Flag("script", "COMMAND", 'Your training script as it is, such as "train.py --epochs 5".'),
    Flag(
        "data",
        "SOURCE",
        "A file, a folder, sample, fashion-mnist, mnist, kmnist, cifar10 or "
        "synthetic:HxWxC:CLASSES. FILE.py:FUNCTION gives your own loader.",
    ),
    *READING,
    Flag("steps", "N", "The batches in an epoch of your own loader. Default: all.", int),
    Flag("augment", "flip,crop", "Flip the images at random, crop them, or both."),
    Flag(
        "model",
        "MODEL",
        "convnet (default), mlp, lenet, wide, resnet20, transformer, a TOML or .keras file, or "
        "torchvision:NAME, keras:NAME, timm:NAME or hf:NAME.",
    ),
    Flag("torch_model", "FILE.py:FUNCTION", "Your function that returns a torch model."),
    Flag("keras_model", "FILE.py:FUNCTION", "Your function that returns a Keras model."),
    Flag("port", "", "Generate the port that is missing from those two.", bool),
    Flag("freeze", "PATTERNS", "Layers not to train, such as layer1,layer2 or !head for the rest."),
    *RECIPE,
    Flag("mode", "MODE", "training (default), or inference: time the forward pass alone."),
    Flag(
        "batch_size",
        "N",
        "Default 128, or 8 for hf: models. In run, also a list or max.",
    ),
    Flag("precision", "TYPE", "float32 (default), tf32, bfloat16 or float16."),
    Flag("device", "DEVICE", "auto (default), cpu, cuda[:N] or mps."),
    Flag("replicas", "N", "Train on N devices or shares of the CPU. 1,2,4 measures scaling."),
    Flag("sync_batch_norm", "", "With replicas, normalise by the whole batch everywhere.", bool),
    Flag("threads", "N", "Threads for one operation, in every contender.", int),
    Flag("timeout", "SECONDS", "End a worker that makes no progress for this long.", float),
)
NODES = (
    Flag("nodes", "N", "Train on N machines, each of which runs this command.", int),
    Flag("node_rank", "RANK", "This machine's number, from 0. Node 0 writes the results.", int),
    Flag("rendezvous", "HOST:PORT", "Where node 0 listens for the others."),
    Flag("trusted_network", "", "Allow keras_tf across nodes: its server obeys anyone.", bool),
)
QUICK = Flag("quick", "", "Give rough times in a minute, without races or parity.", bool)
MEMORY_LIMIT = Flag(
    "memory_limit",
    "SIZE",
    "For --batch-size max. Default: a GPU's all, or half of the free memory.",
)
SHARE_DATA = Flag(
    "share_data", "", "Keep your data's name, pictures and notices in what is written.", bool
)
TIMING = (
    Flag("epochs", "N", "Timed epochs in each trial.", int),
    Flag("rounds", "N", "A fixed number of rounds.", int),
    Flag("resolution", "PERCENT", "Stop once every interval is this narrow. Default 5%."),
    Flag("max_minutes", "MINUTES", "Start no round that would end after this time.", float),
    Flag("schedule", "HOW", "turns (default), or serial: one trial after another."),
    Flag("load_only", "", "Time the input pipeline without training.", bool),
    Flag("unchecked", "", "Check parity, and rank even the contenders that fail it.", bool),
    Flag("skip_parity", "", "Do not check parity at all. See --unchecked.", bool),
    SHARE_DATA,
)


def with_flags(*flags: Flag) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Add `flags` to a typer command, whose `**given` then gets those that the user gave."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        signature = inspect.signature(command)
        parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
        for flag in flags:
            option = typer.Option(flag.spelling, metavar=flag.metavar or None, help=flag.help)
            annotation: Any = Annotated[flag.type | None, option]
            keyword = inspect.Parameter.KEYWORD_ONLY
            parameters.append(
                inspect.Parameter(flag.name, keyword, default=None, annotation=annotation)
            )
        names = {flag.name for flag in flags}

        @functools.wraps(command)
        def call(**values: Any) -> None:
            command(**{k: v for k, v in values.items() if v is not None or k not in names})

        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
        call.__annotations__ = {p.name: p.annotation for p in parameters}
        return call

    return decorate


def parse_fail_slower(text: str | None) -> float | None:
    """Return the percentage that `--fail-slower` gives."""
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if 0 <= (percent := float(text.removesuffix("%"))) < math.inf:
            return percent
    raise BadInput(f"--fail-slower cannot be {text}. Give a percentage, such as 10.")
