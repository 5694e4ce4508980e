"""Fits the network that chooses and ranks knobs to the gains that were measured.

For each knob it learns three figures for an instruction: the bytes that having the knob saves, the
bytes that trying it gains, and the effects that it has. Each adds up over the knobs of a try.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from compiler_opt.features.functions import FUNCTION_FEATURES, INSTRUCTIONS
from compiler_opt.features.quantiles import Vocabulary
from compiler_opt.learn.passes.prospects import UNDOING, UNKNOWN
from compiler_opt.learn.passes.samples import Samples
from compiler_opt.policy.dense import Layer, Network, new_network
from compiler_opt.policy.passes import PassNetwork, may_be_chosen_unseen
from compiler_opt.quiet_tf import keras, tf
from compiler_opt.toolchain.knobs import parse_knob

_PERCENT = 100  # the saving is fitted in bytes for a hundred instructions
_LEAST_SAMPLES = 30  # for one run of a pass to get a rank of its own
_TARGETS = ("thumb1", "arm", "riscv", "aarch64", "x86", "wasm")
_RIVALRY = (
    0.5  # of its own effects, which the other knobs of a try may have if it is to count alone
)
_FOLDS, _FEWEST_WITNESSES = 3, 4
_BARRED = 100.0  # taken off a score, which no other input can make up for


@dataclasses.dataclass(frozen=True)
class Fitting:
    hidden: int = 16
    steps: int = 1000
    batch: int = 512  # tries
    learning_rate: float = 0.02
    noise: float = 0.2  # on each input
    decay: float = 150.0  # the weight of the squared weights, against the loss of one try
    bias_decay: float = 1.0  # the same for the biases; five times that for those of one target
    margin: float = 0.2  # bytes for a hundred instructions that a knob must promise to be chosen
    evidence: float = 1.1  # standard errors by which choosing a knob must pay on unseen projects


def fit_passes(
    samples: Samples, projects: Sequence[str], vocabulary: Vocabulary, fitting: Fitting = Fitting()
) -> PassNetwork:
    """`projects` names the project of each trace.

    A knob is chosen only for the targets on which that pays in projects left out of the fit.
    """
    counts = collections.Counter(samples.knobs.tolist())
    common = {knob for knob, count in counts.items() if count >= _LEAST_SAMPLES}
    ranks = sorted(common | {parse_knob(knob).kind for knob in counts})
    folds = np.unique(projects, return_inverse=True)[1][samples.traces] % _FOLDS
    paid = np.zeros(len(folds))
    for unseen in (folds == fold for fold in np.unique(folds) if np.ptp(folds)):
        network = _fit(samples.only(~unseen), ranks, vocabulary, fitting)
        paid[unseen] = _paid(network, samples.only(unseen), ranks, fitting.margin)
    proven = _proven(samples, paid, filter(may_be_chosen_unseen, sorted(common)), fitting.evidence)
    chooses = sorted({knob for knobs in proven.values() for knob in knobs})

    network = _fit(samples, ranks, vocabulary, fitting)
    hidden, last = network.layers
    outputs = [3 * ranks.index(knob) for knob in chooses]
    outputs += [output for output in range(3 * len(ranks)) if output % 3]
    kernel, bias = np.ascontiguousarray(last.kernel[:, outputs]), last.bias[outputs]
    bias[: len(chooses)] -= fitting.margin + _BARRED
    units = [target for target in _TARGETS if target in network.used_names]
    for row, target in enumerate(units, fitting.hidden):
        lifted = np.isin(chooses, proven[target]).astype(np.float32)
        if target == "thumb1":  # whose functions set the unit for Arm too
            lifted -= np.isin(chooses, proven["arm"]) * ("arm" in units)
        kernel[row, : len(chooses)] += _BARRED * lifted
    if not units:  # all the samples are of one target
        bias[: len(chooses)] += _BARRED
    last = Layer(kernel, bias)
    parts = (network.features, network.vocabulary, (hidden, last), network.unused)
    return PassNetwork(*parts, tuple(chooses), tuple(ranks))


def _proven(
    samples: Samples, paid: NDArray[np.float64], knobs: Iterable[str], evidence: float
) -> dict[str, list[str]]:
    """By target: of each topic the knob that `paid` most, among those that paid beyond doubt.

    A trace in which the knob had an effect is one witness, as its functions resemble each other.
    A loss counts twice, since no image should grow. A knob that is twice as sure on all targets
    together is barred only where it clearly does harm.
    """
    names = [feature.name for feature in FUNCTION_FEATURES]
    targets = samples.values[:, list(map(names.index, _TARGETS))].argmax(axis=1)

    def witnesses(rows: NDArray[np.bool_]) -> NDArray[np.float64]:
        traces = np.unique(samples.traces[rows], return_inverse=True)[1]
        sizes = np.bincount(traces, samples.values[rows, INSTRUCTIONS])
        rates = np.bincount(traces, paid[rows]) / sizes
        return np.asarray(rates[rates != 0])

    def is_sure(rates: NDArray[np.float64], errors: float) -> bool:
        doubt = errors * np.linalg.norm(rates)
        return len(rates) >= _FEWEST_WITNESSES and np.minimum(rates, 2 * rates).sum() > doubt

    best: dict[tuple[str, str], tuple[float, str]] = {}  # by target and topic
    for knob in knobs:
        is_general = is_sure(witnesses(rows := samples.knobs == knob), 2 * evidence)
        for index, target in enumerate(_TARGETS):
            own, key = witnesses(rows & (targets == index)), (target, parse_knob(knob).topic)
            if is_sure(own, evidence) or (
                is_general and own.sum() >= -evidence * np.linalg.norm(own)
            ):
                best[key] = max(best.get(key, (-np.inf, "")), (own.sum() / max(len(own), 1), knob))
    return {t: [knob for (own, _), (_, knob) in best.items() if own == t] for t in _TARGETS}


def _gains(samples: Samples) -> NDArray[np.float32]:
    """A rare windfall, or disaster, says little about other functions, so each is capped."""
    cap = 8 + samples.values[:, INSTRUCTIONS] / 10
    return np.clip(samples.gains, -cap, cap)


def _columns(samples: Samples, ranks: Sequence[str]) -> NDArray[np.int64]:
    at = {knob: index for index, knob in enumerate(ranks)}
    return np.array([at[k if k in at else parse_knob(k).kind] for k in samples.knobs.tolist()])


def _inputs(network: Network, samples: Samples) -> NDArray[np.float32]:
    used = [index for index, f in enumerate(FUNCTION_FEATURES) if f.name not in network.unused]
    return network.preprocess(samples.values[:, used])


def _paid(
    network: Network, samples: Samples, ranks: Sequence[str], margin: float
) -> NDArray[np.float64]:
    """What the network's choice saves in each row whose try has little else that matters."""
    first, last = network.layers
    hidden = np.maximum(_inputs(network, samples) @ first.kernel + first.bias, 0)
    saving, _, effects = (
        (hidden * last.kernel.T[outputs]).sum(axis=1) + last.bias[outputs]
        for outputs in 3 * _columns(samples, ranks) + np.arange(3)[:, None]
    )
    effects, tries = np.exp(effects) * samples.values[:, INSTRUCTIONS], samples.try_numbers()
    is_alone = np.bincount(tries, effects)[tries] <= effects * (1 + _RIVALRY)
    worth = np.where(samples.added, _gains(samples), -_gains(samples))
    return np.where(is_alone & (saving > margin), worth, 0)


def _relatives(knobs: Sequence[str]) -> NDArray[np.float32]:
    """[knobs, groups]. A knob's weights are the sum of its groups', so rare knobs borrow."""
    groups = [
        ("", f"{k.stage}:{k.action}", f"{k.action}:{k.name}", k.family, f"={text}")
        for text, k in zip(knobs, map(parse_knob, knobs), strict=True)
    ]
    names = sorted({name for own in groups for name in own})
    return np.array([np.isin(names, own) for own in groups], np.float32)


def _target_units(network: Network) -> NDArray[np.float32]:
    """The weights of hidden units that are 1 for one target, and 0 for the others.

    Weight decay would wipe out what is true of just one target, were it to be learned as the rest.
    """
    names = network.used_names
    ones = network.preprocess(np.ones((1, len(names)), np.float32))[0]
    rows = [2 * names.index(target) + 1 for target in _TARGETS if target in names]
    return np.eye(len(ones), dtype=np.float32)[:, rows] / ones[rows]


def _fit(
    samples: Samples, ranks: Sequence[str], vocabulary: Vocabulary, fitting: Fitting
) -> Network:
    """A network with three outputs for each of `ranks`. The last two are logarithms."""
    start = new_network(FUNCTION_FEATURES, vocabulary, 0, [fitting.hidden])
    tries = samples.try_numbers()
    order, lengths = np.argsort(tries, kind="stable"), np.bincount(tries)
    rows_of = tf.RaggedTensor.from_row_lengths(order, lengths)
    leaders = order[np.cumsum(lengths) - lengths]
    sizes = samples.values[:, INSTRUCTIONS]
    # Small and large projects count more nearly alike than their numbers of functions do.
    weights = np.bincount(samples.traces[leaders])[samples.traces[leaders]] ** -0.5
    by_try = [_gains(samples)[leaders], sizes[leaders], weights / weights.mean()]
    by_row = [sizes, np.where(samples.added, 1, -1), np.where(samples.added, 1, UNDOING)]
    of_tries, of_rows = (tf.constant(np.stack(x, 1), tf.float32) for x in (by_try, by_row))
    inputs, columns = tf.constant(_inputs(start, samples)), _columns(samples, ranks)

    targets = _target_units(start)
    kernel, bias = tf.Variable(start.layers[0].kernel), tf.Variable(start.layers[0].bias)
    groups = _relatives(ranks)
    heads = tf.Variable(tf.zeros([groups.shape[1], 3, fitting.hidden + targets.shape[1] + 1]))
    usual = np.array([0, *np.log(UNKNOWN)], np.float32)
    random = tf.random.Generator.from_seed(0)

    def loss() -> tf.Tensor:
        drawn = random.uniform([fitting.batch], 0, len(lengths), tf.int32)
        batch = tf.gather(rows_of, drawn)
        gain, try_size, weight = tf.unstack(tf.gather(of_tries, drawn), 3, axis=1)
        size, sign, share = tf.unstack(tf.gather(of_rows, batch.values), 3, axis=1)

        def total(x: tf.Tensor) -> tf.Tensor:
            return tf.math.segment_sum(x, batch.value_rowids())

        seen = tf.gather(inputs, batch.values)
        noisy = seen + random.normal(tf.shape(seen), stddev=fitting.noise)
        hidden = tf.nn.relu(tf.concat([noisy @ kernel + bias, seen @ targets], 1))
        hidden = tf.pad(hidden, [[0, 0], [0, 1]], constant_values=1)
        own = tf.gather(tf.tensordot(groups, heads, 1), tf.gather(columns, batch.values))
        saving, gains, effects = tf.unstack(tf.einsum("rh,roh->ro", hidden, own) + usual, 3, axis=1)
        effects = size * tf.exp(tf.minimum(effects, 0))
        in_all = total(effects) + 1e-6
        rivals = tf.stop_gradient(tf.gather(in_all, batch.value_rowids()) - effects)
        hoped = total(share * size * tf.exp(tf.minimum(gains, 0) - rivals / 2)) + 1e-6

        bernoulli = tf.where(gain == 0, in_all, -tf.math.log(-tf.math.expm1(-in_all)))
        poisson = (hoped - tf.maximum(gain, 0) * tf.math.log(hoped)) / (3 + try_size / 100)
        variance = tf.stop_gradient(tf.minimum(in_all, 1) + 0.1) * (16 + try_size / 4)
        squared = tf.square(gain - total(sign * size * saving) / _PERCENT) / (2 * variance)
        learned, fixed = heads[..., : fitting.hidden], heads[..., fitting.hidden :]
        penalty = fitting.decay * (tf.nn.l2_loss(kernel) + tf.nn.l2_loss(learned))
        penalty += fitting.bias_decay * (tf.nn.l2_loss(fixed) + tf.nn.l2_loss(fixed[..., :-1] * 2))
        return tf.reduce_mean(weight * (bernoulli + poisson + squared)) + penalty / len(lengths)

    rate = keras.optimizers.schedules.CosineDecay(fitting.learning_rate, fitting.steps)
    optimiser = keras.optimizers.legacy.Adam(rate)

    @tf.function(autograph=False)
    def step() -> None:
        optimiser.minimize(loss, [kernel, bias, heads])

    for _ in range(fitting.steps):
        step()
    last = np.tensordot(groups, heads.numpy(), 1).reshape(3 * len(ranks), -1).T
    scores = Layer(last[:-1], last[-1] + np.tile(usual, len(ranks)))
    first = Layer(np.hstack([kernel.numpy(), targets]), np.pad(bias.numpy(), (0, targets.shape[1])))
    return dataclasses.replace(start, layers=(first, scores))
