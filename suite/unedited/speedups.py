"""Writes the file that gives the user's own loop a contender's options."""

from suite.contract import Options
from suite.contract.registry import implementation
from suite.frameworks.bundling import Bundle, import_lines, names_in
from suite.frameworks.codegen import Code, block, call, literal, unless

_TORCH = "suite.unedited.torch_speedups"
_HEAD = '''"""The speed-ups of {name}, for your own training. They change the time alone.

Run `python speedups.py train.py ITS ARGUMENTS`. Or make `import speedups` your
script's first import.
"""

# ruff: noqa: E402
from __future__ import annotations
'''


def rewrites_of(name: str, options: Options) -> list[str]:
    return [each for each in names_in(f"{name}.rewrites", "REWRITES") if options[each]]


def is_stock(name: str, options: Options, is_whole: bool) -> bool:
    """Whether the options ask for nothing but the loop as it is, with its own allocator if any."""
    stock = implementation(name).defaults() | {"script": True}
    stock |= {"malloc": "system"} if is_whole else {}
    return all(
        options[o.name] == stock[o.name] for o in implementation(name).options if o.in_scripts
    )


def speedups_text(name: str, options: Options, device: str) -> str:
    early, bundle = Bundle(), Bundle()
    before = block(before_the_framework(name, options, device, early), 0)
    places = [f"{name}.rewrites:{each}" for each in rewrites_of(name, options)]
    is_torch = implementation(name).api == "torch"
    places += [f"{_TORCH}:layout"] * (is_torch and options["layout"] == "channels_last")
    applying = [
        f"REWRITES = {literal([Code(bundle.use(place)) for place in places])}",
        "ACTED = set()  # The rewrites that have found something to change.",
        *["", "", "def apply(model):"],
        "    ACTED.update(each.__name__ for each in REWRITES if each(model))",
    ]
    hooks = (_for_torch if is_torch else _for_keras)(options, bundle)
    if options.get("autotune") and device.startswith("cuda") and name.endswith("torch"):
        bundle.imports.add(("", "torch"))
        hooks.append("torch.backends.cudnn.benchmark = True")
    bundle.imports.add(("", "sys"))
    runs = f"    {bundle.use('suite.unedited.running:run_file')}(*sys.argv[1:])"
    parts = [applying, hooks, ['if __name__ == "__main__":', runs]]
    return assembled(_HEAD.format(name=name), early, before, bundle, parts)


def _for_keras(options: Options, bundle: Bundle) -> list[str]:
    hook = Code(bundle.use("suite.unedited.keras_speedups:speed_up_fit"))
    jit_compile = {"on": True, "off": False}.get(options.get("xla", ""))
    steps = unless(options["steps_per_execution"], 1)
    return [hook(Code("apply"), jit_compile=jit_compile, steps_per_execution=steps)]


def _for_torch(options: Options, bundle: Bundle) -> list[str]:
    lines, fuse = [], Code("lambda optimizer: None")
    if options["fused"]:
        fuse = Code(f'lambda each: {bundle.use(f"{_TORCH}:fuse")}(each) and ACTED.add("fused")')
    lines.append(call(bundle.use(f"{_TORCH}:speed_up_training"), Code("apply"), fuse))
    if workers := options["workers"]:
        lines.append(call(bundle.use(f"{_TORCH}:add_workers"), workers))
    return lines


def before_the_framework(name: str, options: Options, device: str, bundle: Bundle) -> list[str]:
    variables = implementation(name).environment(options, device)
    lines = [f"os.environ[{literal(key)}] = {literal(value)}" for key, value in variables.items()]
    bundle.imports |= {("", "os")} if lines else set()
    if options["malloc"] == "keep":
        steady = bundle.use("suite.contract.allocator:hold_steady")
        lines.append(f"{steady}()  # glibc keeps freed memory, so no step pays for page faults.")
    return lines


def assembled(head: str, early: Bundle, before: str, bundle: Bundle, parts: list[list[str]]) -> str:
    """`before` needs only `early`, and runs before the imports of `bundle`."""
    for name in early.definitions:
        bundle.definitions.pop(name, None)
        bundle.types.discard(name)
    first, second = early.text(), bundle.text()
    texts = [f"{head}\n{import_lines(early.imports)}".rstrip(), first, before]
    texts += [import_lines(bundle.imports - early.imports), second]
    return "\n\n\n".join(filter(None, [*texts, *(block(lines, 0) for lines in parts)])) + "\n"
