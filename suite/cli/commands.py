"""The commands' arguments. Their bodies are imported on use, which keeps `--help` quick."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from suite.cli.flags import (
    MEMORY_LIMIT,
    NODES,
    QUICK,
    READING,
    SHARE_DATA,
    TIMING,
    WORKLOAD,
    with_flags,
)
from suite.cli.help import GroupedHelp, HelpWithOptions
from suite.storage import user_path

app = typer.Typer(
    help="Which trains an epoch fastest on this machine: pure PyTorch, Keras on torch or Keras on "
    "TensorFlow? Start with `epochbench train.py ITS ARGUMENTS` for your own "
    "script, or with `epochbench run`.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
Contenders = Annotated[list[str] | None, Argument(metavar="CONTENDER", show_default=False)]
Names = Annotated[list[str] | None, Argument(metavar="IMPLEMENTATION", show_default=False)]
Out = Annotated[
    Path | None, Option(metavar="DIR", help="Default: a new folder in epochbench-results.")
]
Resume = Annotated[bool, Option("--resume", help="Continue --out, or the latest, with its flags.")]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Verbose = Annotated[bool, Option("--verbose", help="Print the whole report.")]
FailSlower = Annotated[
    str | None,
    Option(
        metavar="PERCENT", help="Exit 1 unless the new is shown to be less than this much slower."
    ),
]
_PORT_FLAGS = {"data", "timeout", "image_size", "channels", "task", "inputs", "loss"}
_PORT_FLAGS |= {"encoding", "quotes", "script"}
_PORT_FLAGS |= {"label", "drop", "decimal", "extra_inputs", "tokenizer", "max_length", "freeze"}


def _expand_path(path: Path | None) -> Path | None:
    return path and user_path(path)


def _file_option(help: str) -> Any:
    return Option(metavar="FILE", help=help, callback=_expand_path)


@app.command(cls=HelpWithOptions)
@with_flags(*WORKLOAD, *NODES, *TIMING, QUICK, MEMORY_LIMIT)
def run(
    contenders: Contenders = None,
    out: Out = None,
    resume: Resume = False,
    verbose: Verbose = False,
    json: Json = False,
    fail_slower: FailSlower = None,
    **given: Any,
) -> None:
    """Check parity, time the contenders and rank them.

    The default is pure_torch, keras_torch and keras_tf, each as written and at its best, for
    under 7 minutes.
    """
    from suite.cli import measure

    measure.measure("run", contenders, given, out, resume, json, verbose, fail_slower)


@app.command(cls=GroupedHelp)
@with_flags(*WORKLOAD, *NODES)
def check(
    contenders: Contenders = None, verbose: Verbose = False, json: Json = False, **given: Any
) -> None:
    """Check that all do the same work, or say where they differ."""
    from suite.cli import measure

    measure.check(contenders, given, json, verbose)


@app.command(cls=GroupedHelp)
@with_flags(*WORKLOAD, *TIMING)
def explain(
    contenders: Annotated[
        list[str] | None, Argument(metavar="RESULTS|CONTENDER", show_default=False)
    ] = None,
    out: Out = None,
    resume: Resume = False,
    verbose: Verbose = False,
    json: Json = False,
    **given: Any,
) -> None:
    """Say why one is slower, by phase, kind of operation and layer.

    It times and profiles a few steps of each contender. Given a results folder, it takes that
    run's flags and contenders, and writes into a new folder inside it.
    """
    from suite.cli import measure

    measure.measure("explain", contenders, given, out, resume, json, verbose)


@app.command(cls=GroupedHelp)
@with_flags(*WORKLOAD, *TIMING)
def pipelines(
    names: Names = None,
    out: Out = None,
    resume: Resume = False,
    verbose: Verbose = False,
    json: Json = False,
    **given: Any,
) -> None:
    """Time every input pipeline: is loading the bottleneck?

    Each is timed under the stock step and under the tuned one. The default is pure_torch and
    keras_tf. keras_torch has the same loaders as pure_torch.
    """
    from suite.cli import measure

    measure.measure("pipelines", names, given, out, resume, json, verbose)


@app.command(cls=GroupedHelp)
@with_flags(*WORKLOAD, *TIMING)
def tune(
    names: Names = None,
    out: Out = None,
    resume: Resume = False,
    verbose: Verbose = False,
    json: Json = False,
    **given: Any,
) -> None:
    """Find each implementation's fastest options on this machine.

    Each gets the same --max-minutes, 5 by default.
    """
    from suite.cli import measure

    measure.measure("tune", names, given, out, resume, json, verbose)


@app.command(cls=GroupedHelp)
@with_flags(*WORKLOAD, *TIMING)
def claims(
    ids: Annotated[list[str] | None, Argument(metavar="ID", show_default=False)] = None,
    out: Out = None,
    resume: Resume = False,
    verbose: Verbose = False,
    json: Json = False,
    **given: Any,
) -> None:
    """Test published claims on this machine.

    They are addendum, loader-bound, preload, workers, batch-sampler and mixed-precision.
    """
    from suite.cli import measure

    measure.measure("claims", ids, given, out, resume, json, verbose)


@app.command(cls=GroupedHelp)
@with_flags(*(flag for flag in WORKLOAD if flag.name in _PORT_FLAGS))
def port(
    model: Annotated[str, Argument(metavar="[MODEL]", show_default=False)] = "",
    out: Annotated[Path | None, _file_option("Default: standard output.")] = None,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
    **given: Any,
) -> None:
    """Write a model in the other framework, and check that port.

    MODEL is FILE.py:FUNCTION, package.module:FUNCTION, a .keras file, torchvision:NAME, keras:NAME
    or timm:NAME. The port is for the kind of samples and the classes of --data.
    """
    from suite.cli import measure

    measure.port(model, out, force, given)


@app.command()
@with_flags(*READING)
def data(
    source: Annotated[str, Argument(metavar="SOURCE", help="As for --data.")] = "sample",
    plot: Annotated[Path | None, _file_option("Draw a labelled grid of samples.")] = None,
    export: Annotated[Path | None, _file_option("Write the arrays as read, as .npz.")] = None,
    json: Json = False,
    **given: Any,
) -> None:
    """Show what is read from a source."""
    from suite.cli import show

    show.data(source, given, plot, export, json)


@app.command()
def report(
    results: Annotated[
        Path,
        Argument(metavar="RESULTS", help="A results file or its folder.", callback=_expand_path),
    ],
    other: Annotated[
        Path | None, Argument(metavar="[OTHER]", help="A newer run.", callback=_expand_path)
    ] = None,
    html: Annotated[Path | None, _file_option("Write a self-contained page.")] = None,
    markdown: Annotated[Path | None, _file_option("Write Markdown.")] = None,
    csv: Annotated[Path | None, _file_option("Write one row for each timed epoch.")] = None,
    fail_slower: FailSlower = None,
    share_data: Annotated[bool, Option(SHARE_DATA.spelling, help=SHARE_DATA.help)] = False,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Show stored results, or what changed between two runs."""
    from suite.cli import show

    files = {"html": html, "markdown": markdown, "csv": csv}
    show.report(results, other, files, fail_slower, share_data, json, verbose)


@app.command()
def doctor(
    names: Names = None,
    fix: Annotated[
        bool, Option("--fix", help="Build a CUDA environment for those that need one.")
    ] = False,
    quiet: Annotated[bool, Option("--quiet", help="With --fix: skip the examination.")] = False,
    json: Json = False,
) -> None:
    """Show versions, devices and noise, and each problem's remedy."""
    from suite.cli import doctor

    doctor.doctor(names or [], fix, quiet, json)
