import contextlib
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suite import BadInput
from suite.contract.registry import BUILT_IN, implementation
from suite.engine.engine import Engine
from suite.models.files import reader
from suite.parity import checks as parity
from suite.parity.jobs import TrainBriefly
from suite.parity.reference.numpy_model import NumpyModel
from suite.parity.reference.training import brief_workload, float64_weights, train_reference
from suite.plan.contenders import format_option
from suite.workers.jobs import TimeEpochs
from suite.workers.process import run_job
from tests.implementations import probes
from tests.marks import implementations
from tests.running import plan

EVERY_LAYER = "tests/fixtures/model-v1.toml"
COLOUR = {"image_size": 32, "channels": 3}
each = pytest.mark.parametrize("name", BUILT_IN)
#: JAX compiles for seconds in each case. `test_named_arrays.py` takes it through every pipeline.
jax_is_slow = implementations("keras_jax")
references = {}


def job(planned):
    return TrainBriefly(planned.assignment(planned.contenders[0]), brief_workload(planned.workload))


def problem(planned, evidence):
    brief, api = (
        brief_workload(planned.workload),
        implementation(planned.contenders[0].implementation).api,
    )
    if (brief, api) not in references:
        references[brief, api] = train_reference(brief, api)
    return parity.explain(parity.check_all(evidence, references[brief, api], planned.workload, api))


def assert_parity(plans):
    """In one worker, so the plans must agree on the settings of a process."""
    answers, frameworks = run_job(probes.Several([job(planned) for planned in plans]))
    problems = {
        str(planned.settings.given()): problem(planned, evidence)
        for planned, evidence in zip(plans, answers, strict=True)
    }
    assert not {case: text for case, text in problems.items() if text}
    return frameworks


@jax_is_slow
@pytest.mark.fresh_workers  # It looks at what they import.
def test_tuned_with_every_layer_and_optimizer(name):
    plans = [plan(f"{name}:tuned")]
    plans += [plan(f"{name}:tuned", model=EVERY_LAYER, optimizer=o) for o in ("sgd", "adamw")]
    small = {"model": "mlp"} if name == "keras_jax" else {"batch_size": 8}
    plans += [plan(f"{name}:tuned", precision=p, **small) for p in ("bfloat16", "float16")]
    wanted = {"torch"} if name == "pure_torch" else {"keras", implementation(name).requires[1]}
    assert assert_parity(plans) == wanted


@implementations("keras_jax", "keras_torch")  # keras_torch has the loaders of pure_torch.
def test_every_pipeline_yields_the_same_batches(name, images):
    kinds = implementation(name).option("pipeline").choices[:-1]  # The last is for a loader.
    plans = [plan(f"{name}:pipeline={kind}", model="mlp", **COLOUR) for kind in kinds]
    table = images[0][:, 14].astype(float) + 1e9, images[1]
    deep = images[0].astype(np.uint16) * 257, images[1]
    for data in (table, deep):
        plans.append(plan(f"{name}:pipeline=per_sample", data=data, model="mlp"))
    if "torch" in name:
        plans.append(plan(f"{name}:pipeline=per_sample,workers=2", model="mlp"))
    plans += [plan(name, model=EVERY_LAYER, optimizer=o, **COLOUR) for o in ("sgd", "adamw")]
    assert_parity(plans)


@pytest.fixture(scope="module")
def photos(images, tmp_path_factory):
    """Of many sizes and formats. Some are grey, rotated, or have a palette or alpha."""
    from PIL import Image

    folder, turned = tmp_path_factory.mktemp("photos"), Image.Exif()
    turned[0x0112] = 6
    forms = [("RGB", "jpg", {}), ("RGB", "png", {}), ("L", "jpg", {}), ("P", "gif", {})]
    forms += [("RGB", "jpg", {"exif": turned}), ("RGBA", "png", {}), ("CMYK", "jpg", {})]
    for row, (image, label) in enumerate(zip(*images, strict=True)):
        (folder / str(label)).mkdir(exist_ok=True)
        colour = Image.fromarray(np.stack([image, image.T, image[::-1]], axis=2))
        mode, suffix, extras = forms[row % len(forms)]
        picture = colour.resize((12 + 4 * row, 16 + row * (row % 3))).convert(mode)
        picture.save(folder / str(label) / f"{row}.{suffix}", **extras)
    return folder


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_files_pipeline_decodes_and_resizes_the_users_own_files(name, photos):
    flags = {"data": photos, "model": "mlp", "image_size": 16, "samples": None}
    plans = [plan(f"{name}:pipeline=files", channels=count, **flags) for count in (1, 3)]
    assert all(path.startswith(str(photos)) for path, _ in plans[0].workload.data.image_files())
    assert_parity(plans)


def test_copies_that_are_resized_already_are_not_timed_as_files(images):
    (contender,) = plan("pure_torch:pipeline=files", data=images, image_size=16).contenders
    assert "resized already" in contender.unavailable


def layer(kind, **fields):
    return st.fixed_dictionaries({"type": st.just(kind), **fields})


activations = st.sampled_from(["relu", "gelu", "tanh", "sigmoid"]).map(lambda kind: {"type": kind})
same_size = layer("conv", filters=st.just(4), kernel=st.just(3), padding=st.just("same"))
spatial = st.one_of(
    layer(
        "conv",
        filters=st.just(4),
        kernel=st.integers(1, 4),
        stride=st.integers(1, 2),
        padding=st.integers(0, 2),
        groups=st.sampled_from([1, 2, 4]),
        bias=st.booleans(),
    ),
    layer("max_pool", size=st.integers(2, 3), stride=st.integers(1, 3)),
    layer("avg_pool", size=st.integers(2, 3)),
    layer("batch_norm", epsilon=st.sampled_from([1e-5, 1e-2])),
    layer("residual", layers=st.lists(same_size | activations, min_size=1, max_size=2)),
    activations,
)
flat = st.one_of(activations, layer("batch_norm"), layer("dense", units=st.integers(1, 9)))
networks = st.tuples(
    same_size.map(lambda first: [first]),
    st.lists(spatial, max_size=4),
    st.sampled_from(["flatten", "global_avg_pool", "global_max_pool"]).map(lambda k: [{"type": k}]),
    st.lists(flat | layer("dropout", rate=st.just(0.25)), max_size=3),
    st.just([{"type": "dense", "units": "classes"}]),
).map(lambda parts: [entry for part in parts for entry in part])


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml, value))}]"
    return str(value).lower() if isinstance(value, bool) else repr(value)


@jax_is_slow
def test_random_model_files_and_dropout(name, tmp_path):
    plans = []

    @given(networks)
    @settings(max_examples=25)
    def collect(layers):
        (tmp_path / "m.toml").write_text(f"format_version = 1\nlayers = {toml(layers)}")
        with contextlib.suppress(BadInput):  # Pooled down to nothing.
            rewritten = (":bias_last" + ",sliced_pool" * (name == "keras_jax")) * (len(plans) % 2)
            plans.append(plan(name + rewritten, model=tmp_path / "m.toml", channels=3))

    collect()
    assert len(plans) >= 15
    dropout = [
        {"type": "flatten"},
        {"type": "dropout", "rate": 0.3},
        {"type": "dense", "units": 10},
    ]
    (tmp_path / "m.toml").write_text(f"format_version = 1\nlayers = {toml(dropout)}")
    own = ":rand_dropout" * ("rand_dropout" in implementation(name).defaults())
    dropping = plan(name, name + own, model=tmp_path / "m.toml", **COLOUR)
    jobs = [probes.Forward(planned.assignment(planned.contenders[0])) for planned in plans]
    jobs += [probes.DroppedShare(dropping.assignment(c)) for c in dropping.contenders]
    jobs.append(probes.Loaded(dropping.assignment(dropping.contenders[0])))
    (*answers, loaded), _ = run_job(probes.Several(jobs))
    assert loaded == (2 * dropping.workload.steps_per_epoch, 0)
    assert answers[-2:] == pytest.approx([0.3, 0.3], abs=0.03)
    for planned, (logits, parameters) in zip(plans, answers[:-2], strict=True):
        workload = planned.workload
        reference = NumpyModel(workload.model, float64_weights(workload), True)
        assert parameters == workload.model.parameters
        np.testing.assert_allclose(
            logits, reference.logits(workload.data.array("x_train")[:4]), atol=2e-5
        )


@pytest.mark.slow
def test_tensorflow_keeps_the_batches_on_another_device():
    options = ["", "steps_per_execution=2,xla", "pipeline=host"]
    plans = [plan(f"keras_tf:{each}", model="mlp") for each in options]
    answers, places = run_job(probes.PrefetchToSecondCpu([job(planned) for planned in plans]))
    assert list(map(problem, plans, answers)) == [None] * 3
    assert places == ["CPU:1", "CPU:1", None]


@pytest.mark.parametrize("name", ["pure_torch", "keras_torch"])
def test_a_compiler_that_falls_back_is_reported(name, monkeypatch):
    monkeypatch.setenv("TORCHDYNAMO_DISABLE", "1")
    planned = plan(f"{name}:compile", model="mlp")
    found = run_job(TimeEpochs(planned.assignment(planned.contenders[0]), 1)).readback
    assert not found.compiled and parity.options_not_in_effect(found, {"compile": "on"}) == [
        "compile"
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="reads thread names from /proc")
def test_the_thread_that_stalls_tf_data_and_xla_on_a_cpu_run_only_when_asked_for():
    planned = plan("keras_tf", "keras_tf:data_autotune", model="mlp")
    jobs = [probes.IteratorThreads(planned.assignment(c)) for c in planned.contenders]
    jobs.append(probes.OnCpuBesideAGpu(jobs[0].work))
    (stock, autotuned, xla), _ = run_job(probes.Several(jobs))
    assert xla is False
    assert stock == autotuned - 1


@pytest.mark.parametrize("contender", ["pure_torch:compile", "keras_torch:compile,fused"])
def test_compiling_covers_the_model_the_loss_and_the_update(contender):
    planned = plan(contender, model="mlp")
    first, later = run_job(probes.Compiled(planned.assignment(planned.contenders[0])))
    assert all(word in first for word in ("relu", "softmax", "sqrt")) and not later


@pytest.mark.slow
@each
@pytest.mark.parametrize("preset", ["", ":tuned"])
def test_every_built_in_model_input_and_optimizer(name, preset):
    assert_parity(
        [
            plan(name + preset, model=model, optimizer=optimizer, batch_size=16, **shape)
            for model in reader.BUILT_IN
            for optimizer in ("sgd", "adam", "adamw")
            for shape in ({}, COLOUR)
        ]
    )


def single_options(device):
    return [
        f"{name}:{format_option(option.name, value)}"
        for name in BUILT_IN
        for option in implementation(name).options
        for value in option.search
        if value != option.default and device in option.devices_for(value)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("contender", single_options("cpu"))
def test_each_option_alone(contender):
    assert_parity([plan(contender)])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "contender", [*single_options("cuda"), "pure_torch:pipeline=per_sample,pin_memory"]
)
def test_each_option_alone_on_cuda(contender):
    (found,) = Engine().check(plan(contender, device="cuda", data="sample")).contenders
    assert (found.status, found.reason, found.device) == ("ok", None, "cuda:0")


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16", "float16"])
@pytest.mark.alone
def test_a_run_on_cuda(precision):
    contenders = [name + preset for name in BUILT_IN for preset in ("", ":tuned")]
    planned = plan(*contenders, device="cuda", data="sample", precision=precision, rounds=1)
    for found in Engine().run(planned).contenders:
        assert (found.status, found.reason, found.device) == ("ok", None, "cuda:0")
        assert found.trials[0].peak_device_bytes > planned.workload.data.preload_bytes
