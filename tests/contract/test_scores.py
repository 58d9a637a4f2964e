"""The reference's losses, the scores and the moves, against other libraries and by hand."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import functional

from suite.contract import IGNORED, Augmentation, Task
from suite.frameworks.losses import keras_loss, torch_loss

TASKS = [
    Task("classification", 4),
    Task("binary", 1),
    Task("multilabel", 3),
    Task("regression", 2, (), (0, 0), (1, 10)),
    Task("segmentation", 3, (2, 5)),
    Task("segmentation", 1, (2, 5)),
    Task("segmentation", 3, (5,)),
    Task("segmentation", 3, (2, 2), ignores=True),
    Task("segmentation", 1, (2, 2), ignores=True),
    Task("segmentation", 3, (2,), ignores=True),
]


def batch(task, seed, samples, scale=1):
    random = np.random.default_rng(seed)
    y = random.integers(0, max(2, task.outputs * task.has_classes), (samples, *task.target_shape))
    y[(random.random(y.shape) < 0.6) & task.ignores] = IGNORED
    return scale * random.normal(size=(samples, *task.output_shape)), y.astype(task.target_type)


@given(st.sampled_from(TASKS), st.integers(0, 999), st.integers(1, 5), st.sampled_from([1, 1e3]))
def test_the_loss_and_its_slope_are_torchs(task, seed, samples, scale):
    outputs, y = batch(task, seed, samples, scale)
    given = torch.tensor(outputs, dtype=torch.float32, requires_grad=True)
    loss = torch_loss(task)(given.movedim(-1, 1) if given.ndim == 4 else given, torch.tensor(y))
    loss.backward()
    value, slope = task.loss_and_gradient(outputs, y)
    assert value == pytest.approx(loss.item(), rel=1e-4, abs=1e-6)
    assert np.allclose(slope, given.grad, rtol=1e-3, atol=1e-6)


@given(st.sampled_from([1, 3]), st.integers(0, 999))
def test_ignored_targets_count_as_if_they_were_not_there(classes, seed):
    outputs, y = batch(task := Task("segmentation", classes, (40,), ignores=True), seed, 1)
    kept, without = y[0] != IGNORED, Task("segmentation", classes, (40,))
    loss, slope = task.loss_and_gradient(outputs, y)
    wanted = without.loss_and_gradient(outputs[:, kept], y[:, kept])
    assert loss == pytest.approx(wanted[0]) and np.allclose(slope[:, kept], wanted[1])
    assert not slope[:, ~kept].any()
    terms = without.score_terms(outputs[:, kept], y[:, kept])
    assert np.array_equal(task.score_terms(outputs, y), terms)


@given(st.sampled_from(TASKS), st.integers(0, 999), st.integers(1, 8))
def test_a_score_does_not_depend_on_the_batches(task, seed, cut):
    outputs, y = batch(task, seed, 9)
    parts = task.score_terms(outputs[:cut], y[:cut]) + task.score_terms(outputs[cut:], y[cut:])
    assert task.score(parts) == pytest.approx(task.score(task.score_terms(outputs, y)))


@pytest.mark.parametrize(
    ("task", "outputs", "y", "score"),
    [
        (TASKS[1], [[2], [-1], [0.1], [-3]], [1, 0, 0, 0], 3 / 4),
        (TASKS[2], [[1, 1, -1], [-1, -1, -1]], [[1, 0, 0], [0, 1, 1]], 2 / 5),
        (TASKS[3], [[3, 0.4]], [[0, 0]], (25 / 2) ** 0.5),
        (TASKS[3], [[np.nan, 0]], [[0, 0]], None),
        # The third class is neither there nor predicted, so it does not count.
        (TASKS[6], np.eye(3)[[[0, 0, 1, 1, 1]]], [[0, 1, 1, 1, 1]], (1 / 2 + 3 / 4) / 2),
    ],
)
def test_scores_worked_by_hand(task, outputs, y, score):
    assert task.score(task.score_terms(np.array(outputs), np.array(y))) == pytest.approx(score)


@given(st.integers(0, 2**32 - 1), st.integers(0, 50), st.booleans(), st.booleans())
def test_moves_follow_the_seed_and_the_epoch_and_reach_every_offset(seed, epoch, flip, crop):
    how = Augmentation(flip, crop)
    moves = how.moves(seed, epoch, 400)
    assert np.array_equal(moves, how.moves(seed, epoch, 400))
    assert np.array_equal(moves, how.moves(seed, epoch + 1, 400)) == (not how)
    offsets = set(range(9 if crop else 1))
    assert [set(column) for column in moves.T] == [offsets, offsets, {0, int(flip)}]


def test_a_move_is_torchvisions(images):
    how, image = Augmentation(True, True), images[0][0][:20]
    for top, left, flip in how.moves(0, 0, 20):
        wanted = functional.crop(functional.pad(torch.tensor(image), 4), top, left, 20, 28)
        wanted = functional.hflip(wanted) if flip else wanted
        assert np.array_equal(how.moved(image, (top, left, flip)), wanted)


@pytest.mark.parametrize(("classes", "replicas"), [(1, 1), (3, 1), (3, 2)])
def test_keras_ignores_the_same_targets_whatever_its_own_mask(classes, replicas):
    import keras

    outputs, y = batch(task := Task("segmentation", classes, (9,), ignores=True), 0, 4)
    outputs[:, -2:] = 0
    masked = keras.layers.Masking()(outputs.astype("f4"))
    loss = float(keras_loss(task, replicas)(y, masked))
    assert loss == pytest.approx(task.loss_and_gradient(outputs, y, replicas)[0], rel=1e-5)
