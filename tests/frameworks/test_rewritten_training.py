"""A rewritten torch model trains as it was written, whatever its code does besides arithmetic."""

import copy
import itertools
import pickle
import random
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from pure_torch.model import found_no_small_maps
from pure_torch.rewrites import REWRITES
from suite.frameworks.patching import Patches
from suite.frameworks.torch.fx import mark_modules
from suite.frameworks.torch.internals import dispatch_mode
from suite.frameworks.torch.op_counter import OpCounter
from suite.frameworks.torch.rewrites import PLANS, bias_last
from suite.models.code.signature import first_output, only_loss
from suite.models.code.torch_disable_dropout import disable_dropout
from suite.models.code.torch_model import giving_logits

STEPS = 50
calls = 0


class Block(nn.Module):
    """Every rewrite finds something in it. A habit changes its `compute`, or adds a hook."""

    def __init__(self):
        super().__init__()
        self.conv, self.relu, self.pool = nn.Conv2d(32, 32, 2), nn.ReLU(), nn.MaxPool2d(2, 1)
        self.side, self.drop = nn.Conv2d(32, 32, 1), nn.Dropout(0.5)
        self.compute, self.state, self.seen = plain, {"steps": [0]}, []
        self.scale, self.rate = 1.0, 0.5

    def forward(self, x):
        return self.compute(self, x)


def plain(block, x):
    y = block.pool(block.relu(block.conv(functional.pad(x, (1, 1, 1, 1)))))
    y = block.drop(y) + functional.dropout(block.side(x).relu(), block.rate, block.training)
    return y * block.scale


class Damp(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient / 4


def checkpointed(reentrant, inner):
    return lambda block, x: checkpoint(inner, block, x, use_reentrant=reentrant)


def with_own_backward(inner):
    return lambda block, x: Damp.apply(inner(block, x))


def with_tensor_hook(inner):
    def compute(block, x):
        y = inner(block, x)
        if y.requires_grad:
            y.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
        return y

    return compute


def counting_in_a_container(inner):
    def compute(block, x):
        block.state["steps"][0] += 1
        return inner(block, x) * (2 if block.state["steps"][0] > 30 else 1)

    return compute


def counting_in_a_closure(inner):
    count = 0

    def compute(block, x):
        nonlocal count
        count += 1
        return inner(block, x) * (2 if count > 30 else 1)

    return compute


def counting_in_a_global(inner):
    def compute(block, x):
        global calls
        calls += 1
        return inner(block, x) * (2 if calls > 30 else 1)

    return compute


def counting_in_an_iterator(inner):
    counter = itertools.count()
    return lambda block, x: inner(block, x) * (1 + next(counter) // 30)


def constrained_by_assignment(inner):
    def compute(block, x):
        block.side.weight.data = block.side.weight.data.renorm(2, 0, 0.25)
        return inner(block, x)

    return compute


def constrained_in_place(inner):
    def compute(block, x):
        block.conv.bias.detach().clamp_(-0.02, 0.02)
        return inner(block, x)

    return compute


def partly_autocast(inner):
    def compute(block, x):
        with torch.autocast("cpu", torch.bfloat16):
            x = x + x.float() @ x.float()
        return inner(block, x)

    return compute


WRAPPERS = [
    *(partial(checkpointed, True), partial(checkpointed, False), with_own_backward),
    *(counting_in_a_container, counting_in_a_closure, counting_in_a_global),
    *(counting_in_an_iterator, constrained_by_assignment, constrained_in_place),
    *(with_tensor_hook, partly_autocast),
]


def forward_hook(block, layer):
    def hook(module, args, output):
        block.seen.append((args[0].sum().item(), output.sum().item()))
        return output / 2

    layer.register_forward_hook(hook)


def pre_hook(block, layer):
    layer.register_forward_pre_hook(lambda module, args: args[0] - 0.1)


def backward_hook(block, layer):
    layer.register_full_backward_hook(lambda module, gradients, _: (gradients[0] / 2,))


def new_scale(block, layer):
    block.scale = 0.5


def new_rates(block, layer):
    block.rate = block.drop.p = 0.75


def evaluation(block, layer):
    block.eval()


def new_weight(block, layer):
    block.conv.weight = nn.Parameter(block.conv.weight.detach() / 2)


#: What outside code does to a block or one of its layers, before the rewrite or during training.
CHANGES = [forward_hook, pre_hook, backward_hook, new_scale, new_rates, evaluation, new_weight]
SEEDS = range(6)


def share_of(seed, habits):
    """A random choice, which over all seeds leaves out none."""
    order = random.Random(0).sample(habits, len(habits))
    return [*order[seed :: len(SEEDS)], random.Random(seed).choice(habits)]


def trained(seed, rewrites):
    """Returns the weights, what the hooks saw, the arithmetic and the rewrites that acted."""
    global calls
    calls, choose = 0, random.Random(seed)
    torch.manual_seed(seed)
    blocks = [Block(), Block()]
    for wrapper in share_of(seed, WRAPPERS):
        block = choose.choice(blocks[: 1 + seed % 2])
        block.compute = wrapper(block.compute)
    changes = {step: [] for step in range(-1, STEPS)}
    for change in share_of(seed, CHANGES):
        layer = getattr(block := choose.choice(blocks), choose.choice(["conv", "relu", "pool"]))
        changes[choose.choice([-1, 10, 35])].append(partial(change, block, layer))
    stem = nn.Conv2d(1, 32, 2), nn.ReLU(), nn.MaxPool2d(2)
    model = nn.Sequential(*stem, *blocks, nn.Flatten()).double()
    x, y = torch.randn(2, 1, 5, 5).double(), torch.tensor([3, 99])
    optimizer, counter = torch.optim.SGD(model.parameters(), 0.01), OpCounter()
    for change in changes[-1]:
        change()
    acted = [each(model) for each in rewrites]
    for step in range(STEPS):
        for change in changes[step]:
            change()
        with counter if step in (0, STEPS - 1) else nullcontext():
            functional.cross_entropy(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    seen = [block.seen for block in blocks], [block.state for block in blocks], calls
    return model.state_dict(), seen, counter.flops_by_type, acted


@pytest.mark.parametrize("seed", SEEDS)
def test_random_mixes_of_habits_train_as_they_do_without_each_rewrite(seed):
    *wanted, arithmetic, _ = trained(seed, [])
    for rewrites in [*([each] for each in REWRITES), REWRITES]:
        *found, found_arithmetic, acted = trained(seed, rewrites)
        torch.testing.assert_close(found, wanted, rtol=1e-7, atol=1e-9)
        assert found_arithmetic == arithmetic and all(acted)


class Convnet(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(1, 32, 3), nn.Conv2d(32, 4, 3)])
        self.drop, self.head = nn.Dropout(), nn.Linear(4, 3)

    def stage(self, conv, x, size=2):
        return functional.max_pool2d(functional.relu(conv(x)), size)

    def forward(self, x, labels=None):
        for conv in self.convs:
            x = self.stage(conv, x)
        x = functional.dropout(x.view(x.size(0), -1), 0.25, self.training)
        return self.head(self.drop(x)) if labels is None else None


X = torch.linspace(-1, 1, 200).view(2, 1, 10, 10).sin()


def rewritten(model):
    for each in REWRITES:
        each(model)
    return model


def operations(function):
    """Lists the operations of a call, each with the shape of its first argument."""
    found = []

    def note(operation, args, kwargs):
        found.append((operation.overloadpacket.__name__, tuple(getattr(args[0], "shape", ()))))
        return operation(*args, **kwargs)

    with dispatch_mode(note):
        function(X)
    return found


def pools_first(function):
    found = operations(function)
    return ("threshold", (2, 32, 4, 4)) in found and not any("relu" in name for name, _ in found)


def test_a_plain_model_with_functional_calls_gets_every_rewrite():
    model = rewritten(Convnet())
    names = [name for name, _ in operations(model)]
    assert pools_first(model) and names.count("add_") == 2 and names.count("convolution") == 1


@pytest.mark.parametrize("wrap", [first_output, only_loss, partial(giving_logits, activation="")])
def test_a_model_is_rewritten_behind_our_own_wrappers(wrap):
    class Summed(Convnet):
        def forward(self, x):
            return Convnet.forward(self, x).sum()

    model = Summed()
    model.forward = wrap(model.forward)
    assert pools_first(rewritten(model))


def test_parity_can_stop_dropout_and_still_sees_the_rewrites():
    model = Convnet()
    wanted = model.eval()(X)
    code = SimpleNamespace(random_layers=(), always_random_layers=(0,))
    disable_dropout([model], code, Patches())
    torch.testing.assert_close(rewritten(model.train())(X), wanted)
    assert pools_first(model)


def test_a_hook_on_all_modules_fires_and_the_gain_returns_without_it():
    model, seen = rewritten(Convnet()), []
    with nn.modules.module.register_module_forward_hook(lambda m, _, y: seen.append(y)):
        model(X)
    torch.testing.assert_close(seen[0], model.convs[0](X))
    assert len(seen) == 5 and pools_first(model)


def test_copies_have_their_own_weights_and_are_saved_without_our_code():
    model = Convnet().eval()
    keys, wanted = list(model.state_dict()), model(X)
    saved = pickle.dumps(rewritten(model.train()))
    copies = copy.deepcopy(model), pickle.loads(saved)
    assert b"suite" not in saved and list(model.state_dict()) == keys
    for weight in model.parameters():
        weight.detach().zero_()
    for each in copies:
        torch.testing.assert_close(each.eval()(X), wanted)
    assert pools_first(rewritten(copies[0].train()))


def test_a_rewrite_leaves_modes_and_random_numbers_alone():
    model = nn.Sequential(Convnet(), nn.BatchNorm1d(3).eval())
    state = torch.get_rng_state()
    assert not rewritten(model)[1].training and torch.get_rng_state().equal(state)


def test_a_chain_may_change_and_its_pooled_maps_may_be_overwritten():
    stem = nn.Conv2d(1, 32, 3), nn.ReLU(), nn.MaxPool2d(2)
    model = rewritten(nn.Sequential(*stem, nn.Dropout(inplace=True), nn.Identity()))
    model[-1].register_forward_hook(lambda *_: None)
    chain = nn.Sequential(*stem, model[-2], model[-1])
    assert bias_last(chain) and pools_first(chain)
    chain(X).sum().backward()
    assert chain.append(nn.Flatten())(X).shape == model.append(nn.Flatten())(X).shape == (2, 512)


def test_a_rewritten_model_compiles_whole_and_once_with_its_rewrites():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    PLANS.clear()
    compiled = torch.compile(rewritten(Convnet()), backend=backend, fullgraph=True)
    compiled(X), compiled(X)
    (graph,) = graphs
    assert all(name in graph for name in ("threshold", "stack"))


def test_small_maps_is_idle_until_a_pass_meets_a_small_map():
    PLANS.clear()
    conv, options = rewritten(nn.Conv2d(32, 1, 3)), {"small_maps": True}
    conv(torch.ones(1, 32, 9, 9))
    assert found_no_small_maps(options) == ["small_maps"]
    conv(torch.ones(1, 32, 4, 4))
    assert not found_no_small_maps(options)


def test_a_profilers_marks_keep_the_rewrites_and_name_their_layers():
    model, marked = rewritten(Convnet()), []

    def call(module, function, *args):
        marked.append(module)
        return function(*args)

    with Patches() as patches:
        mark_modules(model, call, patches)
        assert pools_first(model)
    assert marked == [model, *model.convs, model.drop, model.head]
