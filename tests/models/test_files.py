from pathlib import Path

import pytest

from suite import BadInput
from suite.models.files.reader import build_network, read_model_file
from tests.running import plan

DENSE = '{type="flatten"}, {type="dense", units="classes"}'


@pytest.mark.parametrize(
    ("name", "shape", "parameters"),
    [
        ("convnet", (28, 28, 1), 34_826),
        ("wide", (28, 28, 1), 1_199_882),
        ("resnet20", (32, 32, 3), 272_474),
    ],
)
def test_built_in_sizes(name, shape, parameters):
    assert build_network(read_model_file(name), shape, 10).parameters == parameters


def test_flops():
    assert (
        round(build_network(read_model_file("convnet"), (28, 28, 1), 10).flops_per_sample, -5)
        == 14.3e6
    )


def test_format_1_opens_and_flags_override_its_optimizer():
    file = "tests/fixtures/model-v1.toml"
    workload = plan("pure_torch", model=file).workload
    assert (workload.model.name, workload.model.dropout_rates) == ("every-layer", [0.1])
    assert (workload.optimizer.learning_rate, workload.optimizer.momentum) == (0.05, 0.8)
    optimizer = plan(
        "pure_torch", model=file, optimizer="adamw", learning_rate=0.5
    ).workload.optimizer
    assert (optimizer.name, optimizer.learning_rate, optimizer.weight_decay) == ("adamw", 0.5, 0.01)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_a_file_is_utf_8_with_or_without_a_byte_order_mark(encoding, tmp_path):
    text = f'format_version = 1\r\nname = "r\u00e9seau"\r\nlayers = [{DENSE}]\r\n'
    (tmp_path / "m.toml").write_bytes(text.encode(encoding))
    with pytest.raises(BadInput, match="Save it as UTF-8"):
        read_model_file(str(tmp_path / "m.toml"))
    (tmp_path / "m.toml").write_bytes(text.encode("utf-8-sig"))
    assert read_model_file(str(tmp_path / "m.toml")).name == "r\u00e9seau"


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ('{type="cnov"}', "layer 1: unknown type 'cnov'. Did you mean 'conv'"),
        ('{type="conv", filter=3, kernel=3}', r"layer 1 \(conv\): unknown key 'filter'.*'filters'"),
        ('{type="conv", kernel=3}', "'filters' is missing"),
        ('{type="dropout", rate=1.5}', "rate = 1.5 should be less than 1"),
        ('{type="conv", filters=3, kernel=3, padding="full"}', "'valid' or 'same'"),
        ('{type="conv", filters=3, kernel=29}', r"layer 1 \(conv1\).*does not fit"),
        ('{type="conv", filters=3, kernel=2, padding="same"}', "odd kernel"),
        ('{type="conv", filters=4, kernel=3, groups=2}', "must divide"),
        ('{type="dense", units=3}', "Put a flatten"),
        ('{type="flatten"}, {type="max_pool"}', "layer 2.*needs an image"),
        ('{type="residual", layers=[{type="max_pool"}]}', "14x14x1 and its shortcut 28x28x1"),
        (
            '{type="residual", layers=[{type="relu"}, {type="rleu"}]}',
            r"layer 1 \(residual\), layer 2",
        ),
        ('{type="flatten"}, {type="dense", units=9_000_000_000}', "in dense1.*narrower"),
        ("{type=", "not valid TOML"),
    ],
)
def test_a_bad_layer_is_named_with_its_remedy(layers, message, tmp_path):
    (tmp_path / "m.toml").write_text(f"format_version = 1\nlayers = [{layers}, {DENSE}]")
    with pytest.raises(BadInput, match=message):
        plan("pure_torch", model=tmp_path / "m.toml")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"layers = [{DENSE}]", "format_version = 1"),
        ("format_version = 2", "Upgrade"),
        ('format_version = 1\nlayers = [{type="flatten"}, {type="dense", units=3}]', "10 classes"),
        (f"format_version = 1\nlayers = [{DENSE}]\n[optimizer]\nmomentum = 0.9", 'name = "sgd"'),
    ],
)
def test_a_bad_file(text, message, tmp_path):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(BadInput, match=message):
        plan("pure_torch", model=tmp_path / "m.toml")


def nested(depth, repeat=1):
    opening = f'{{type="residual", repeat={repeat}, layers=['
    return opening * depth + '{type="relu"}' + "]}" * depth


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (nested(3, repeat=1000), "over 100,000 layers"),
        (nested(101), "over 100 deep"),
        (nested(300), "over 100 deep"),
        (f'{{type="dense", units={"9" * 400}}}', "over 1,000,000,000,000"),
        (f'{{type="dense", units={"9" * 5000}}}', "over 1,000,000,000,000"),
        (f'{{type="batch_norm", epsilon=0x{"f" * 5000}}}', "over 1,000,000,000,000"),
    ],
    ids=lambda text: text[:30],
)
def test_a_file_beyond_the_limits_is_refused(layers, message, tmp_path):
    (tmp_path / "m.toml").write_text(f"format_version = 1\nlayers = [{layers}, {DENSE}]")
    with pytest.raises(BadInput, match=message):
        plan("pure_torch", model=tmp_path / "m.toml")


def test_a_file_at_the_limit_of_depth_is_read(tmp_path):
    (tmp_path / "m.toml").write_text(f"format_version = 1\nlayers = [{nested(100)}, {DENSE}]")
    assert plan("pure_torch", model=tmp_path / "m.toml").workload.model.parameters == 7850


def test_a_file_that_cannot_be_read_gives_that_cause(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    (tmp_path / "m.toml").touch()
    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(BadInput, match="Permission denied"):
        read_model_file(str(tmp_path / "m.toml"))
