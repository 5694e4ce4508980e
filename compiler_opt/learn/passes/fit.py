"""Fits the network that chooses and ranks knobs to the gains that were measured."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.functions import FUNCTION_FEATURES, INSTRUCTIONS
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.learn.passes.samples import Samples
from compiler_opt.policy.dense import Layer, new_network
from compiler_opt.policy.passes import PassNetwork, may_be_chosen_unseen
from compiler_opt.quiet_tf import keras, tf
from compiler_opt.toolchain.knobs import parse_knob

_PERCENT = 100  # gains are fitted in bytes for a hundred instructions
_LEAST_SAMPLES = 20  # for one run of a pass to get a rank of its own
_FOLDS = 4


@dataclass(frozen=True)
class Fitting:
    hidden: int = 32
    steps: int = 300
    learning_rate: float = 0.01
    noise: float = 0.2  # on each input
    decay: float = 3.0  # the weight of the squared weights, against the loss of one sample
    margin: float = 0.1  # bytes for a hundred instructions that a knob must promise to be chosen
    evidence: float = 1.5  # standard errors by which choosing a knob must pay on unseen projects


def fit_passes(
    samples: Samples, projects: Sequence[str], vocabulary: Vocabulary, fitting: Fitting = Fitting()
) -> PassNetwork:
    """`projects` names the project of each trace. A knob is chosen only if that pays on others."""
    folds = np.unique(projects, return_inverse=True)[1][samples.traces] % _FOLDS
    candidates = sorted(filter(may_be_chosen_unseen, set(samples.knobs.tolist())))
    paid = np.zeros(len(folds))
    for unseen in (folds == fold for fold in np.unique(folds) if np.ptp(folds)):
        network = _fit(_only(samples, ~unseen), candidates, vocabulary, fitting)
        paid[unseen] = _paid(network, _only(samples, unseen))
    best: dict[str, tuple[float, str]] = {}  # of the knobs that overrule one another
    for knob in candidates:
        own = paid[samples.knobs == knob]
        if own.sum() > fitting.evidence * np.linalg.norm(own):
            subject = parse_knob(knob).family.partition("=")[0]
            best[subject] = max(best.get(subject, (0, "")), (own.mean(), knob))
    return _fit(samples, sorted(knob for _, knob in best.values()), vocabulary, fitting)


def _only(samples: Samples, rows: NDArray[np.bool_]) -> Samples:
    return Samples(*(getattr(samples, field.name)[rows] for field in fields(samples)))


def _gains(samples: Samples) -> NDArray[np.float32]:
    """A rare windfall, or disaster, says little about other functions, so each is capped."""
    cap = 8 + samples.values[:, INSTRUCTIONS] / 5
    return np.clip(samples.gains, -cap, cap)


def _worth(samples: Samples) -> NDArray[np.float32]:
    """The bytes saved by having the knob."""
    return np.where(samples.added, _gains(samples), -_gains(samples))


def _paid(network: PassNetwork, samples: Samples) -> NDArray[np.float32]:
    """For each sample, what the network's choice saves."""
    columns = _indexes(samples.knobs.tolist(), network.chooses)
    scores = network.scores(samples.values)[np.arange(len(columns)), columns]
    return np.where((columns >= 0) & (scores > 0), _worth(samples), 0)


def _indexes(wanted: Sequence[str], among: Sequence[str]) -> NDArray[np.int64]:
    position = {knob: index for index, knob in enumerate(among)}
    return np.array([position.get(knob, -1) for knob in wanted])


def _relatives(knobs: Sequence[str]) -> NDArray[np.float32]:
    """[knobs, groups]. A knob's weights are the sum of its groups', so rare knobs borrow."""
    groups = [
        ("", f"{k.stage}:{k.action}", f"{k.action}:{k.name}", k.family, f"={text}")
        for text, k in zip(knobs, map(parse_knob, knobs), strict=True)
    ]
    names = sorted({name for own in groups for name in own})
    rows = [np.isin(names, own) for own in groups]
    return np.array(rows, np.float32).reshape(len(knobs), len(names))


def _fit(
    samples: Samples, chooses: Sequence[str], vocabulary: Vocabulary, fitting: Fitting
) -> PassNetwork:
    """Least squares for the knobs to choose, and a Poisson loss for the gains of trying one."""
    counts = collections.Counter(samples.knobs.tolist())
    named = {k: k if n >= _LEAST_SAMPLES else parse_knob(k).kind for k, n in counts.items()}
    ranks = sorted({*named.values(), *(parse_knob(knob).kind for knob in counts)})
    chosen = _indexes(samples.knobs.tolist(), chooses)
    ranked = _indexes([named[knob] for knob in samples.knobs.tolist()], ranks)

    start = new_network(FUNCTION_FEATURES, vocabulary, 0, [fitting.hidden])
    used = [index for index, f in enumerate(FUNCTION_FEATURES) if f.name not in start.unused]
    inputs = start.preprocess(samples.values[:, used])
    sizes = samples.values[:, INSTRUCTIONS] / _PERCENT
    # Small and large projects count more nearly alike than their numbers of functions do.
    weights = np.bincount(samples.traces)[samples.traces].astype(np.float32) ** -0.5
    weights /= weights.mean()
    found, worth = np.maximum(_gains(samples), 0) * samples.added, _worth(samples)
    usual = np.log(max(found.sum(), 1) / sizes.sum())

    first = [tf.Variable(start.layers[0].kernel), tf.Variable(start.layers[0].bias)]
    groups = [_relatives(chooses), _relatives(ranks)]
    heads = [tf.Variable(tf.zeros([own.shape[1], fitting.hidden + 1])) for own in groups]
    optimiser = keras.optimizers.legacy.Adam(
        keras.optimizers.schedules.CosineDecay(fitting.learning_rate, fitting.steps)
    )
    random = tf.random.Generator.from_seed(0)

    def loss() -> tf.Tensor:
        noisy = inputs + random.normal(inputs.shape, stddev=fitting.noise)
        hidden = tf.pad(tf.nn.relu(noisy @ first[0] + first[1]), [[0, 0], [0, 1]], "CONSTANT", 1)
        choice, rank = (
            tf.reduce_sum(hidden * tf.gather(tf.pad(own @ head, [[1, 0], [0, 0]]), column + 1), 1)
            for own, head, column in zip(groups, heads, (chosen, ranked), strict=True)
        )
        missed = np.float32(chosen >= 0) * tf.square(worth - sizes * choice) / (4 + 16 * sizes)
        poisson = np.float32(samples.added) * (sizes * tf.exp(rank + usual) - found * rank) / 4
        squares = [first[0], *(head[:, :-1] for head in heads), *(h[:, -1] / 4 for h in heads)]
        penalty = fitting.decay * tf.add_n([tf.reduce_sum(tf.square(x)) for x in squares])
        return (tf.reduce_sum(weights * (missed + poisson)) + penalty) / len(sizes)

    step = tf.function(lambda: optimiser.minimize(loss, [*first, *heads]), autograph=False)
    for _ in range(fitting.steps):
        step()
    last = np.vstack([own @ head.numpy() for own, head in zip(groups, heads, strict=True)]).T
    shift = np.repeat([-fitting.margin, usual - np.log(_PERCENT)], [len(chooses), len(ranks)])
    layers = (
        Layer(first[0].numpy(), first[1].numpy()),
        Layer(np.ascontiguousarray(last[:-1]), (last[-1] + shift).astype(np.float32)),
    )
    return PassNetwork(
        start.features, start.vocabulary, layers, start.unused, tuple(chooses), tuple(ranks)
    )
