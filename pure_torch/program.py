"""The lines that make a `step` of a `model`, a `criterion` and the `DEVICE`."""

import itertools
from collections.abc import Sequence

from suite.contract import COMPUTE_TYPES, LOSS_SCALE, Optimizer, Options, Workload
from suite.contract.options import device_kind
from suite.errors import Unavailable
from suite.frameworks.codegen import Code, call, literal, unless
from suite.frameworks.program import Use
from suite.frameworks.recipes import class_name, torch_arguments

_COMPILERS = {"on": "torch.compile", "cudagraphs": 'torch.compile(mode="reduce-overhead")'}


def training(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    updates, lines = workload.optimizer.updates, []
    if updates[1:] and workload.replicas:
        raise Unavailable("DistributedDataParallel cannot follow a step with several updates")
    ends = [f"_{number}" for number in range(1, len(updates) + 1)] if updates[1:] else [""]
    for groups, end in zip(updates, ends, strict=True):
        lines += _optimizer(workload, groups, options, use, f"optimizer{end}")
        lines += _descent(workload, groups[0], device, use, f"descend{end}")
    decorators, several = _decorators(workload, device, options), workload.data.input_names[1:]
    lines += ["", *decorators, "def loss_of(x, y):"]
    code, own = workload.code("torch"), "model.module" if workload.replicas else "model"
    added = f" + {own}.added_loss" if code and code.adds_loss else ""
    lines += [f"    return criterion(model({'**x' if several else 'x'}), y){added}", ""]
    if code and code.constrains:
        lines += [f"optimizer.register_step_post_hook(lambda *_: {own}.constrain())", ""]
    if updates[1:]:
        lines += [*decorators, "def loss_for(number, kept):"]
        lines += ["    return model.updates[number](kept)", "", "def step(x, y):"]
        lines.append("    kept = dict(x)" if several else '    kept = {"x": x}')
        for number, end in enumerate(ends):
            lines.append(f"    loss{end} = descend{end}(loss_for({number}, kept), optimizer{end})")
        lines += [f"    return ({' + '.join(f'loss{end}' for end in ends)}) / {len(ends)}", ""]
    else:
        lines += ["def step(x, y):", "    return descend(loss_of(x, y), optimizer)", ""]
    if options["graph"]:
        graph, samples = use("suite.frameworks.torch.graphs:GraphedStep"), workload.data.samples
        lines.append(f"step = {graph}(step, {samples}, {workload.batch_size})")
    for groups, end in zip(updates, ends, strict=True):
        if schedule := _schedule(groups, Code(f"optimizer{end}"), use):
            given = Code("step"), Code(schedule), workload.optimizer.accumulate
            lines.append(f"step = {call(use('pure_torch.training:scheduled'), *given)}")
    return lines


def inference(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    """Defines `answer`, which takes tensors on the host and is called within `autocast`."""
    compiler, predict = _COMPILERS.get(options["compile"]), use("pure_torch.training:predict")
    autocast = _autocast(workload, device, options) or 'torch.autocast("cpu", enabled=False)'
    return [
        f"autocast = {autocast}",
        f"infer = {compiler}(model)" if compiler else "infer = model",
        "",
        "def answer(x):",
        f"    return {predict}(infer, x, DEVICE)",
        "",
    ]


def _decorators(workload: Workload, device: str, options: Options) -> list[str]:
    wanted = _autocast(workload, device, options), _COMPILERS.get(options["compile"])
    return [f"@{each}" for each in wanted if each]


def _autocast(workload: Workload, device: str, options: Options) -> str | None:
    if (compute_type := COMPUTE_TYPES[workload.precision]) == "float32":
        return None
    # A graph's replay would keep using a cast weight from autocast's cache.
    given, cache = Code(f"torch.{compute_type}"), False if options["graph"] else None
    return call("torch.autocast", device_kind(device), given, cache_enabled=cache)


def _descent(workload: Workload, wanted: Optimizer, device: str, use: Use, name: str) -> list[str]:
    scales, accumulate = workload.precision == "float16", workload.optimizer.accumulate
    shares_the_step = len(workload.optimizer.updates) > 1
    if not (scales or wanted.clip_norm or accumulate > 1 or shares_the_step):
        use("pure_torch.training:descend")
        return []
    descent = call(
        use("pure_torch.training:Descent"),
        Code(call("torch.amp.GradScaler", device_kind(device), LOSS_SCALE, enabled=scales)),
        accumulate=unless(accumulate, 1),
        clip_norm=wanted.clip_norm or None,
        shares_the_step=shares_the_step or None,
    )
    return [f"{name} = {descent}"]


def _schedule(groups: Sequence[Optimizer], optimizer: Code, use: Use) -> str | None:
    first = groups[0]
    if first.shares:
        tables = [[*group.shares] for group in groups] * (1 + first.no_bias_decay)
        table = use("suite.frameworks.schedules:torch_table")
        return call(table, optimizer, Code(use(tables)), first.decay_steps)
    steps = first.lr_schedule, first.warmup_steps, first.decay_steps
    formula = first.is_scheduled and use("suite.frameworks.schedules:torch_schedule")
    return call(formula, optimizer, *steps) if formula else None


def _optimizer(
    workload: Workload, groups: Sequence[Optimizer], options: Options, use: Use, name: str
) -> list[str]:
    def rate(group: Optimizer) -> float | Code:
        if group.is_scheduled and (options["graph"] or options["compile"] != "off"):
            return Code(f"torch.tensor({group.learning_rate}, device=DEVICE)")  # It must change.
        return group.learning_rate

    first, code, lines = groups[0], workload.code("torch"), []
    arguments, *others = (torch_arguments(g, options["fused"], options["graph"]) for g in groups)
    model = "model.module" if workload.replicas else "model"
    weights: object = Code("model.parameters()")
    if exempt := workload.exempt_from_decay("torch"):
        lines = [f"exempt = {literal(sorted(exempt))}"] if code else []
        lines += [
            'groups = [{"params": []}, {"params": [], "weight_decay": 0.0}]',
            f"for name, each in {model}.named_parameters():",
            f'    groups[{"name in exempt" if code else "each.ndim < 2"}]["params"].append(each)',
        ]
        weights = Code("groups")
    elif first.weights and code:
        names = [name for group in workload.optimizer.groups for name in group.trained(code)]
        within = use("pure_torch.training:within")
        lines.append("groups = []")
        for group, own in zip(groups, [arguments, *others], strict=True):
            chosen = Code(call(within, Code(model), _prefixes(group.trained(code), names)))
            own = {"weight_decay": 0.0} | own if "weight_decay" in arguments else own
            changed = {key: value for key, value in own.items() if arguments.get(key) != value}
            lines.append(call("groups.append", {"params": chosen, "lr": rate(group), **changed}))
        weights = Code("groups")
    as_keras = first.convention == "keras" and bool(first.disagreements or first.is_usual)
    if first.own_class:
        kind = use(first.own_class)
    elif as_keras and first.is_usual:
        kind = use(f"pure_torch.keras_optimizers:Keras{class_name(first, 'keras')}")
    else:
        kind = f"torch.optim.{class_name(first, 'torch')}"
    lines.append(f"{name} = {call(kind, weights, lr=rate(first), **arguments)}")
    if as_keras and not first.is_usual:
        lines.append(f"{use('pure_torch.keras_optimizers:decay_as_keras')}({name})")
    # Keras compiles its update too. A fused one is a single kernel already.
    if options["compile"] != "off" and "fused" not in arguments:
        lines.append(f"{name}.step = torch.compile({name}.step)")
    return lines


def _prefixes(chosen: Sequence[str], names: Sequence[str]) -> list[str]:
    """Names the outermost modules, or else the weights, that hold the chosen ones alone."""
    others, found = {*names} - {*chosen}, []
    for name in chosen:
        outer = itertools.accumulate(name.split("."), "{}.{}".format)
        found.append(next(p for p in outer if not any(o.startswith(f"{p}.") for o in others)))
    return [*dict.fromkeys(found)]
