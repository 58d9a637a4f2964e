"""Brings stored results up to date as they are loaded. No other code knows of earlier releases."""

import re
from dataclasses import fields
from typing import Any

from suite.contract.optimizer import Optimizer
from suite.contract.registry import BUILT_IN, implementation
from suite.data.built_in import names_built_in_data

Stored = dict[str, Any]
#: What stood in a stored flag for a name that was hidden.
_PLACEHOLDER = re.compile(r"~someone|\{(user|host|hostname)\}")


def migrate(document: Stored) -> None:
    """Update a document in place."""
    if "id" not in document:
        _migrate_without_id(document)
    for run in document["runs"].values() if "kind" in document else [document]:
        run.setdefault("object_flags", re.findall(r"(\w+)=YOUR_", run.get("command", "")))
        _add_convention(run)
        _add_freeze_and_quotes(run)


def _add_convention(run: Stored) -> None:
    """Up to a58172f, contenders followed their own APIs. A run of both compares with no new one."""
    stored = run["workload"]["optimizer"]
    known = {field.name: stored[field.name] for field in fields(Optimizer) if field.name in stored}
    names = {contender["implementation"] for contender in run["contenders"]}
    if "convention" not in stored and Optimizer(**known).disagreements and names <= {*BUILT_IN}:
        apis = {implementation(name).api for name in names}
        if len(apis) == 1:
            stored["convention"] = apis.pop()


def _add_freeze_and_quotes(run: Stored) -> None:
    """Until a58172f, only the flags held --freeze, and nothing marked what can quote the data."""
    workload = run["workload"]
    if "freeze" in workload:
        return
    patterns, data = run.get("flags", {}).get("freeze") or "", workload["data"]
    workload["freeze"] = patterns if isinstance(patterns, str) else ",".join(patterns)
    if data.get("public"):
        return
    texts = [text for each in run["contenders"] for text in each.get("failures", ())]
    texts += [each.get("reason") for each in run["contenders"] if each["status"] == "failed"]
    summary = "its message is left out because it can quote your data"
    data["quotes"] = [{"text": text, "summary": summary} for text in dict.fromkeys(texts) if text]
    unused = [text for text in run.get("warnings", ()) if " model takes no " in text]
    data["notices"] = list(dict.fromkeys([*data.get("notices", ()), *unused]))


def _migrate_without_id(document: Stored) -> None:
    """Commits 2c4887d and 1dd099f wrote format 1 so."""
    flags = document.get("flags", {})
    document["hidden_flags"] = [key for key in flags if _PLACEHOLDER.search(str(flags[key]))]
    if "kind" not in document:
        _migrate_run(document)
    for run in document.get("runs", {}).values():
        migrate(run)
        if document["kind"] == "pipelines":
            for contender in run["contenders"]:
                options = contender["options"]
                workers = f",workers={options['workers']}" if options.get("workers") else ""
                contender["role"] = contender.get("role") or f"{options['pipeline']}{workers}"


def _migrate_run(run: Stored) -> None:
    data = run["workload"]["data"]
    warnings = run.get("warnings", [])
    source = run.get("flags", {}).get("data", "sample")
    data["public"] = names_built_in_data(data["name"]) and names_built_in_data(source)
    data.setdefault("notices", [] if data["public"] else warnings)  # Any of them may quote it.
    run["workload"]["sync_batch_norm"] = any(text.startswith("BatchNorm uses") for text in warnings)
    for text in [text for text in warnings if text.startswith("The CPU is used because")]:
        run["unused_gpu"] = text
        warnings.remove(text)
    for contender in run["contenders"]:
        contender.setdefault("implementation", re.split("[:#]", contender["name"])[0])
        options = contender.setdefault("options", {})
        options["malloc"] = "keep" if options.get("malloc") == "keep" else "system"
        for trial in contender.get("trials", ()):
            trial.setdefault("test_score", trial["test_accuracy"])
