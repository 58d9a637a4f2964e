"""Writes the file that gives the user's own loop a contender's options."""

from suite.contract import Options
from suite.contract.registry import implementation
from suite.frameworks.bundling import Bundle, import_lines, names_in
from suite.frameworks.codegen import Code, block, call, literal, unless

_HEAD = '''"""The speed-ups of {name}, for your own training. They change the time alone.

Make `import speedups` your script's first import.
"""

# ruff: noqa: E402
from __future__ import annotations
'''


def rewrites_of(name: str, options: Options) -> list[str]:
    return [each for each in names_in(f"{name}.rewrites", "REWRITES") if options[each]]


def is_stock(name: str, options: Options) -> bool:
    """Whether the options ask for nothing but the loop as it is."""
    varied = (o for o in implementation(name).options if o.in_scripts and o.name != "script")
    return all(options[option.name] == option.default for option in varied)


def speedups_text(name: str, options: Options, device: str) -> str:
    early, bundle = Bundle(), Bundle()
    before = block(before_the_framework(name, options, device, early), 0)
    module = f"{name}.rewrites"
    rewrites = [Code(bundle.use(f"{module}:{each}")) for each in rewrites_of(name, options)]
    applying = [
        f"REWRITES = {literal(rewrites)}",
        "ACTED = set()  # The rewrites that have found something to change.",
        *["", "", "def apply(model):"],
        "    ACTED.update(each.__name__ for each in REWRITES if each(model))",
    ]
    hook = call(
        bundle.use("suite.unedited.keras_speedups:speed_up_fit"),
        Code("apply"),
        jit_compile={"on": True, "off": False}.get(options.get("xla", "")),
        steps_per_execution=unless(options["steps_per_execution"], 1),
    )
    return assembled(_HEAD.format(name=name), early, before, bundle, [applying, [hook]])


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
