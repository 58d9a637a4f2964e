"""The lines that make a `step` of a `model`, a `criterion` and the `DEVICE`."""

from suite.contract import COMPUTE_TYPES, LOSS_SCALE, CodeModel, Options, Workload
from suite.contract.options import device_kind
from suite.frameworks.codegen import Code, call, literal, unless
from suite.frameworks.program import Use
from suite.frameworks.recipes import CLASS_NAMES, base_name, torch_arguments

_COMPILERS = {"on": "torch.compile", "cudagraphs": 'torch.compile(mode="reduce-overhead")'}


def training(workload: Workload, device: str, options: Options, use: Use) -> list[str]:
    wanted, scales = workload.optimizer, workload.precision == "float16"
    lines = _optimizer(workload, options, use)
    if scales or wanted.clip_norm or wanted.accumulate > 1:
        scaler = call("torch.amp.GradScaler", device_kind(device), LOSS_SCALE, enabled=scales)
        recipe = {"accumulate": unless(wanted.accumulate, 1), "clip_norm": wanted.clip_norm or None}
        descent = call(use("pure_torch.training:Descent"), Code(scaler), **recipe)
        lines.append(f"descend = {descent}")
    else:
        use("pure_torch.training:descend")
    x = "**x" if workload.data.input_names[1:] else "x"
    lines += ["", *_decorators(workload, device, options), "def loss_of(x, y):"]
    lines += [f"    return criterion(model({x}), y)", ""]
    lines += ["def step(x, y):", "    return descend(loss_of(x, y), optimizer)", ""]
    if options["graph"]:
        graph = use("suite.frameworks.torch.graphs:GraphedStep")
        lines.append(f"step = {graph}(step, {workload.data.samples}, {workload.batch_size})")
    if wanted.is_scheduled:
        steps = wanted.lr_schedule, wanted.warmup_steps, wanted.decay_steps
        schedule = call(use("suite.frameworks.schedules:torch_schedule"), Code("optimizer"), *steps)
        stepping = use("pure_torch.training:scheduled")
        lines += [
            f"schedule = {schedule}",
            f"step = {stepping}(step, schedule, {wanted.accumulate})",
        ]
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


def _optimizer(workload: Workload, options: Options, use: Use) -> list[str]:
    wanted, weights, lines = workload.optimizer, "model.parameters()", []
    if exempt := workload.exempt_from_decay("torch"):
        is_exempt = "name in exempt" if isinstance(workload.model, CodeModel) else "each.ndim < 2"
        lines = [f"exempt = {literal(sorted(exempt))}"] if "exempt" in is_exempt else []
        lines += [
            'groups = [{"params": []}, {"params": [], "weight_decay": 0.0}]',
            "for name, each in model.named_parameters():",
            f'    groups[{is_exempt}]["params"].append(each)',
        ]
        weights = "groups"
    rate = literal(wanted.learning_rate)
    if wanted.is_scheduled and (options["graph"] or options["compile"] != "off"):
        rate = f"torch.tensor({rate}, device=DEVICE)"  # A number would be frozen in.
    kind = f"torch.optim.{CLASS_NAMES[wanted.name]}"
    if wanted.convention == "keras":
        kind = use(f"pure_torch.keras_optimizers:Keras{base_name(wanted)}")
    arguments = torch_arguments(wanted, options["fused"], options["graph"])
    lines.append(f"optimizer = {call(kind, Code(weights), Code(rate), **arguments)}")
    # Keras compiles its update too. A fused one is a single kernel already.
    if options["compile"] != "off" and "fused" not in arguments:
        lines.append("optimizer.step = torch.compile(optimizer.step)")
    return lines
