"""The layout of `--help`: examples first, then the flags in groups, then contenders' options."""

from typing import Any

from typer.core import TyperCommand

from suite.cli.flags import NODES, READING, RECIPE, TIMING
from suite.contract.registry import BUILT_IN, implementation

_EXAMPLES = {
    "run": {
        "epochbench train.py --epochs 5": "your script, as it is",
        "epochbench run --quick": "rough times in a minute",
        "epochbench run --data photos/ --model resnet20": "your data",
    },
    "check": {
        'epochbench check --script "train.py --epochs 5"': "your script's step",
        "epochbench check --torch-model net.py:build --port": "a generated port",
        "epochbench check keras_tf:tuned keras_jax": "two contenders",
    },
    "explain": {
        "epochbench explain RESULTS": "an earlier run's folder",
        'epochbench explain --script "train.py"': "your script",
        "epochbench explain pure_torch keras_tf": "two contenders",
    },
    "claims": {
        "epochbench claims": "all, in 20 minutes on a CPU",
        "epochbench claims addendum": "can pure PyTorch win?",
        "epochbench claims --resume": "after an interruption",
    },
}
#: A flag stands in the first group that has it.
_GROUPS = {
    "Usual flags": ["script", "model", "data", "batch_size", "quick"],
    "Your own model": ["torch_model", "keras_model", "port", "freeze"],
    "Output": ["out", "resume", "force", "verbose", "json", "share_data", "fail_slower", "help"],
    "What is timed": ["mode", "precision", "device", "threads", "memory_limit"],
    "How it is timed": [*(flag.name for flag in TIMING), "timeout"],
    "Reading data": [*(flag.name for flag in READING), "steps", "augment"],
    "Optimizer and loss": [flag.name for flag in RECIPE],
    "Several devices and machines": ["replicas", "sync_batch_norm", *(f.name for f in NODES)],
}
_COLUMN = 24


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        if examples := _EXAMPLES.get(self.name or ""):
            with formatter.section("Examples"):
                formatter.write_dl([(k, f"# {v}") for k, v in examples.items()], col_max=52)
        records = {
            param.name: record
            for param in self.get_params(ctx)
            if param.param_type_name == "option" and (record := param.get_help_record(ctx))
        }
        for title, names in (_GROUPS | {"Other flags": list(map(str, records))}).items():
            if rows := [records.pop(name) for name in names if name in records]:
                with formatter.section(title):
                    formatter.write_dl(rows, col_max=_COLUMN)


class HelpWithOptions(GroupedHelp):
    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        formatter.write_paragraph()
        formatter.write_text(
            "A contender is IMPLEMENTATION[:ITEM,...]. An item is tuned, python=PATH or one of "
            "these options. A switch is turned off with =off."
        )
        owners: dict[tuple[str, str], list[str]] = {}
        for name in BUILT_IN:
            for option in implementation(name).options:
                usage = f"{option.usage()}=off" if option.default is True else option.usage()
                owners.setdefault((usage, option.help), []).append(name)
        for names in sorted(dict.fromkeys(map(tuple, owners.values())), key=len, reverse=True):
            with formatter.section(f"Options of {', '.join(names)}"):
                rows = [row for row, own in owners.items() if tuple(own) == names]
                formatter.write_dl(rows, col_max=_COLUMN)
