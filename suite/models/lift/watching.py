"""Notes what torch code does while it trains: its calls, its backward passes and its updates.

Nothing here knows who runs that code. Each outermost call of one of the model's modules, and each
call of a torch function outside those, becomes a `Call`.
"""

import contextlib
import keyword
import traceback
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakIdKeyDictionary

from suite.frameworks.codegen import literal
from suite.frameworks.torch.internals import CLIP, VIEWED
from suite.models.code.ownership import users_line

#: In a call's text, each of these stands for the next of its `sources` or of its `numbers`.
SOURCE, NUMBER = "\0", "\1"
_LARGEST_CONSTANT = 256


@dataclass(eq=False)
class Call:
    #: What a variable for its result could be called, and the expression that gives it.
    name: str
    text: str = ""
    sources: list["Call"] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    #: A call that must run before, because it changes this result in place.
    after: "Call | None" = None
    tracks_gradients: bool = True
    is_module: bool = False
    #: The user's line, and what keeps the call from being written, if anything does.
    line: str = ""
    obstacle: str = ""


@dataclass
class Update:
    optimizer: Any
    #: Each loss whose gradients the optimizer got, as a call that only names it.
    losses: list[Call]
    clip_norm: float
    rates: list[float]


@dataclass
class Step:
    samples: int
    calls: list[Call] = field(default_factory=list)
    updates: list[Update] = field(default_factory=list)


class Watcher(TorchFunctionMode):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.steps, self.paused = model, list[Step](), True
        #: For each tensor: the call whose result holds it, and its place in there.
        self.makers: Any = WeakIdKeyDictionary()
        #: The expressions for the model's modules and tensors, and for the batch's, by their ids.
        self.held: dict[int, str] = {}
        #: For each weight, the losses that its gradient comes from.
        self.losses: dict[nn.Parameter, list[Call]] = {}
        self.clip_norm = 0.0

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        call, clip = nn.Module.__call__, CLIP.of(nn.utils.clip_grad)

        def call_module(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if self.paused or id(module) not in self.held:
                return call(module, *args, **kwargs)
            self.before_module()
            with self.pausing():
                target = self.held[id(module)]
                name = type(module).__name__.lower()
                made = self.describe(name, f"{target}({{}})", args, kwargs)
                made.is_module = True
                return self.add(made, call(module, *args, **kwargs))

        def clip_gradients(parameters: Any, max_norm: float, *args: Any, **kwargs: Any) -> Any:
            self.clip_norm = float(max_norm)
            return clip(parameters, max_norm, *args, **kwargs)

        with (
            mock.patch.object(nn.Module, "__call__", call_module),
            mock.patch.object(nn.utils.clip_grad, CLIP.name, clip_gradients),
            self,
        ):
            yield

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        before, self.paused = self.paused, True
        try:
            yield
        finally:
            self.paused = before

    def before_module(self) -> None:
        """One of the model's modules is about to be called."""

    def begin_step(self, inputs: Mapping[str, torch.Tensor]) -> None:
        self.paused = True
        self.makers.clear()
        self.inputs = dict(inputs)  # Their ids stay theirs only while they live.
        self.held = {id(thing): path for path, thing in _parts(self.model)}
        self.held |= {id(tensor): f'kept["{name}"]' for name, tensor in inputs.items()}
        self.steps.append(Step(len(inputs.get("x", ()))))
        self.paused = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return func(*args, **kwargs)
        with self.pausing():
            if func in (torch.Tensor.backward, torch.autograd.backward):
                return self._backward(func, args, kwargs)
            call, result = self._describe_function(func, args, kwargs), func(*args, **kwargs)
            first = args[0] if args else None
            if result is first and id(first) in self.held:
                return result  # It was moved to where it is, or changed as an optimizer does.
            if torch.is_tensor(first) and (result is first or call.name == "setitem"):
                # That may have changed it in place, and with it the tensor that it is a view of.
                self.add(call, result)
                for changed in (first if result is None else None, VIEWED.of(first)):
                    if changed is not None and changed in self.makers:
                        self.add(self._naming(changed, after=call), changed)
                return result
            return self.add(call, result)

    def _describe_function(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Call:
        path = resolve_name(func) or f"{getattr(func, '__module__', '')}.{func.__name__}"
        if str(getattr(func, "__module__", "")).startswith("torch._ops"):
            path = f"torch.ops.{func}"
        name = path.removesuffix(".__get__").rpartition(".")[2]
        if not path.startswith("torch.Tensor."):
            call = self.describe(name, f"{path}({{}})", args, kwargs)
            call.obstacle = call.obstacle if path.startswith("torch.") else f"it calls {path}"
            return call
        call = self.describe(name.strip("_"), "", (), {})
        own = self.encode(args[0], call)
        if name in ("__getitem__", "__setitem__"):
            call.text = f"{own}[{self.encode(args[1], call)}]"
            call.text += "".join(f" = {self.encode(value, call)}" for value in args[2:])
        elif path.endswith(".__get__"):
            call.text = f"{own}.{name}"
        else:
            call.text = f"{own}.{name}({self._arguments(args[1:], kwargs, call)})"
        return call

    def describe(self, name: str, form: str, args: Any, kwargs: dict[str, Any]) -> Call:
        places = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None))
        call = Call(name, tracks_gradients=torch.is_grad_enabled())
        call.line = users_line(reversed([*places]))
        call.text = form.replace("{}", self._arguments(args, kwargs, call))
        return call

    def _arguments(self, args: Any, kwargs: dict[str, Any], call: Call) -> str:
        given = [self.encode(each, call) for each in args]
        return ", ".join(given + [f"{key}={self.encode(v, call)}" for key, v in kwargs.items()])

    def encode(self, value: Any, call: Call) -> str:
        """Returns the code for an argument, and adds to the call's sources and numbers."""
        if id(value) in self.held:
            return self.held[id(value)]
        match value.item() if isinstance(value, np.generic) else value:
            case torch.Tensor() if value in self.makers:
                maker, place = self.makers[value]
                call.sources.append(maker)
                return SOURCE + place
            case torch.Tensor() if value.numel() <= _LARGEST_CONSTANT and not value.requires_grad:
                given = f"{literal(value.tolist())}, dtype={value.dtype}"
                return f'torch.tensor({given}, device=kept["x"].device)'
            case torch.device():
                return 'kept["x"].device'
            case None | bool() | str() | torch.dtype() | torch.memory_format() | torch.layout():
                return literal(value)
            case int() | float() as number:
                call.numbers.append(number)
                return NUMBER
            case slice():
                return f"slice({self._arguments((value.start, value.stop, value.step), {}, call)})"
            case list():
                return f"[{self._arguments(value, {}, call)}]"
            case tuple():
                return f"({self._arguments(value, {}, call)}{',' * (len(value) == 1)})"
            case dict() if all(isinstance(key, str) for key in value):
                items = (f"{literal(key)}: {self.encode(v, call)}" for key, v in value.items())
                return f"{{{', '.join(items)}}}"
        if value is not Ellipsis:
            call.obstacle = f"it uses a {type(value).__name__} from outside the model"
        return "..."

    def _naming(self, tensor: torch.Tensor, after: Call | None = None) -> Call:
        call = self.describe("result", "{}", (tensor,), {})
        call.after = after
        return call

    def add(self, call: Call, result: Any) -> Any:
        for place, tensor in tensors_within(result):
            self.makers[tensor] = call, place
        self.steps[-1].calls.append(call)
        return result

    def _backward(self, func: Any, args: Any, kwargs: dict[str, Any]) -> None:
        self.steps[-1].calls.append(loss := self._naming(args[0]))
        weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        for weight in weights:
            if weight not in self.losses or weight.grad is None or not weight.grad.to_dense().any():
                self.losses[weight] = []
        with contextlib.ExitStack() as hooks:
            for weight in weights:
                hooks.enter_context(
                    weight.register_post_accumulate_grad_hook(lambda w: self.losses[w].append(loss))
                )
            func(*args, **kwargs)

    def note_update(self, optimizer: Any) -> None:
        with self.pausing():
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            reached = (weight for weight in weights if weight.grad is not None)
            losses = dict.fromkeys(loss for w in reached for loss in self.losses.get(w, ()))
            rates = [float(group["lr"]) for group in optimizer.param_groups]
            self.steps[-1].updates.append(Update(optimizer, [*losses], self.clip_norm, rates))
            self.clip_norm = 0.0


def path_of(name: str) -> str:
    """Returns the expression for one of the model's modules or tensors, from its dotted name."""
    path = "self.model"
    for part in filter(None, name.split(".")):
        is_plain = part.isidentifier() and not keyword.iskeyword(part)
        path = f"{path}.{part}" if is_plain else f"getattr({path}, {literal(part)})"
    return path


def _parts(model: nn.Module) -> Iterator[tuple[str, object]]:
    for name, module in model.named_modules():
        plain = [(key, each) for key, each in vars(module).items() if torch.is_tensor(each)]
        own = [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]
        yield from ((path_of(f"{name}.{key}"), tensor) for key, tensor in plain + own)
        yield path_of(name), module


def tensors_within(value: Any, depth: int = 4) -> Iterator[tuple[str, torch.Tensor]]:
    """Yields each tensor in a result, with the indices and attributes that lead to it."""
    parts: list[tuple[str, Any]] = []
    if torch.is_tensor(value):
        yield "", value
    elif isinstance(value, Mapping):
        parts = [(f"[{literal(key)}]", part) for key, part in value.items()]
    elif isinstance(value, list | tuple):
        parts = [(f"[{number}]", part) for number, part in enumerate(value)]
    elif not isinstance(value, nn.Module | type):
        parts = [(f".{key}", part) for key, part in getattr(value, "__dict__", {}).items()]
    for step, part in parts if depth else ():
        yield from ((step + place, tensor) for place, tensor in tensors_within(part, depth - 1))
