"""Proximal policy optimisation (Schulman et al., 2017) with tf-agents.

An episode is one compile of one module, with its decisions sampled inside clang. Under LTO a module
has no size of its own, so an episode is a build of its project, link included. The only reward
comes at the end, undiscounted, so all decisions of an episode share one advantage.

An episode's cost is the module's share of the linked bytes: a function that n modules define, and
that the linker folds with k - 1 others, counts 1/(nk). Each rollout's baseline is the mean of the
module's other rollouts, so there is no critic.
"""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from compiler_opt.attribution.module_cost import ModuleCost
from compiler_opt.learn.fitting import agents
from compiler_opt.learn.fitting.batches import over_batches
from compiler_opt.learn.fitting.cloning import clone
from compiler_opt.learn.fitting.optimiser import Optimiser
from compiler_opt.learn.learners.protocol import Round
from compiler_opt.learn.settings import PpoSettings
from compiler_opt.policy.dense import Layer
from compiler_opt.policy.network import Preprocessing, dense_stack, load_weights, with_weights
from compiler_opt.policy.policy import Policy
from compiler_opt.policy.scaling import Floats
from compiler_opt.quiet_tf import tf
from compiler_opt.rollout.advisors import advisor_for
from compiler_opt.rollout.build import Build, decisions_of
from compiler_opt.rollout.builder import Changes
from compiler_opt.rollout.jobs import Job
from compiler_opt.rollout.linking import link_cost
from compiler_opt.toolchain.decisions import Decisions

_LEARNING_RATE = 0.001
_MOST_STEPS = 200  # of one update, so that a huge module cannot hold up the compiles
_PROBED_DECISIONS = 4096
_FIGURES = ("loss", "ppo/clip_fraction")


@dataclass(frozen=True)
class _Task:
    """What an episode does again: one module of `build` or, under LTO, all that decides in it."""

    build: Build
    modules: tuple[int, ...]  # by index in the project
    logs: Sequence[Decisions]  # in `build`
    cost: ModuleCost | None = None  # None under LTO, where the link gives the size

    @property
    def compiles(self) -> int:
        return len(self.modules) + link_cost(self.build.project)


@dataclass(frozen=True)
class _Episode:
    log: Decisions
    advantage: float


class PpoLearner:
    def __init__(self, policy: Policy, iterations_per_pass: float = 1) -> None:
        self._settings = settings = PpoSettings()
        self._preprocessing = Preprocessing(policy)
        self._stack = dense_stack(policy)
        self._optimiser = Optimiser(self._stack, _LEARNING_RATE)
        self._agent = agents.PPOAgent(
            *agents.specs(self._stack),
            optimizer=self._optimiser,
            actor_net=agents.StackNetwork(self._stack, _distribution),
            # A module's other rollouts are a far better baseline than a critic can learn.
            value_net=agents.ZeroValue(),
            value_pred_loss_coef=0.0,
            compute_value_and_advantage_in_train=False,
            importance_ratio_clipping=settings.clip,
            entropy_regularization=settings.entropy,
            num_epochs=1,
            normalize_observations=False,
            normalize_rewards=False,
            update_normalizers_in_train=False,
            initial_adaptive_kl_beta=0.0,
            kl_cutoff_factor=0.0,
        )
        self._descend = over_batches(self._step, len(_FIGURES))

    def imitate(self, policy: Policy, builds: Sequence[Build], seed: int) -> Policy:
        values, inline = decisions_of(builds, policy.used_names)
        return clone(policy, policy.preprocess(values), inline, seed)

    def improve(self, round_: Round) -> tuple[Policy, dict[str, float]]:
        settings, builder = self._settings, round_.builder
        policy = dataclasses.replace(round_.policy, follows_heuristic=False)
        tasks = _tasks(round_, policy)
        compiles = np.array([task.compiles for task in tasks], int)
        total, left = max(int(compiles.sum()), 1), builder.budget.left
        # A corpus of a few modules samples each several times over, to fill an update.
        repeats = max(settings.modules_per_update // total, 1)
        rollouts = min(settings.rollouts * repeats, max(left // total, 2))
        order = round_.random.permutation(len(tasks))
        chosen = order[np.cumsum(compiles[order]) <= left // rollouts]
        if not len(chosen):
            return round_.policy, {}
        values = np.concatenate([log.select(policy.used_names) for t in tasks for log in t.logs])
        probe = policy.preprocess(values[:: -(-len(values) // _PROBED_DECISIONS)])

        updates = []
        for group in np.array_split(chosen, -(-len(chosen) // settings.modules_per_update)):
            policy = soften(policy, policy.forward(probe), settings.exploration)
            load_weights(self._stack, policy)
            episodes = _roll_out(round_, policy, [tasks[index] for index in group], rollouts)
            if episodes:
                updates.append(self._update(policy, episodes, round_.random))
                policy = with_weights(policy, self._stack)
                if not (policy.is_finite and math.isfinite(updates[-1]["loss"])):
                    return round_.policy, {"loss": math.nan}
        names = updates[0] if updates else ()
        figures = {name: float(np.mean([update[name] for update in updates])) for name in names}
        return policy, figures | self._optimiser.norms()

    def observe(self, round_: Round, after: Sequence[Build]) -> None:
        """Greedy builds are off-policy, so PPO can learn nothing from them."""

    def state(self) -> dict[str, NDArray[Any]]:
        return self._optimiser.state()

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._optimiser.restore(state)

    def _update(
        self, policy: Policy, episodes: Sequence[_Episode], random: np.random.Generator
    ) -> dict[str, float]:
        sites = np.concatenate([episode.log.sites for episode in episodes])
        free = ~sites["forced"]
        values = np.concatenate([episode.log.select(policy.used_names) for episode in episodes])
        gains = np.concatenate([np.full(len(e.log), e.advantage, np.float32) for e in episodes])
        scores, actions = sites["score"][free], sites["inline"][free]
        tensors = (
            self._preprocessing(tf.constant(values[free])),
            *map(tf.constant, (actions.astype(np.int32), scores, gains[free])),
        )
        size = min(self._settings.batch_size, len(actions))
        steps = min(math.ceil(self._settings.epochs * len(actions) / size), _MOST_STEPS)
        passes = [random.permutation(len(actions)) for _ in range(steps * size // len(actions) + 1)]
        batches = np.concatenate(passes)[: steps * size].reshape(steps, size)
        figures = self._descend(tensors, tf.constant(batches)).numpy().tolist()
        explored = float(np.mean(actions != (scores > 0)))
        return dict(zip(_FIGURES, figures, strict=True)) | {"ppo/explored": explored}

    def _step(
        self, inputs: tf.Tensor, actions: tf.Tensor, scores: tf.Tensor, advantages: tf.Tensor
    ) -> list[tf.Tensor]:
        sampled_with = {
            "dist_params": {"logits": agents.two_logits(scores)},
            "value_prediction": tf.zeros_like(advantages),
            "return": advantages,
            "advantage": advantages,
        }
        experience = agents.one_step(inputs, actions, sampled_with)
        result = self._agent.train(tf.nest.map_structure(lambda x: x[None], experience))
        return [result.loss, result.extra.clip_fraction]


def soften(policy: Policy, scores: Floats, exploration: float) -> Policy:
    """Shrinks all scores until sampling goes against at least `exploration` of these decisions.

    A clone is too sure of itself to try anything else, and PPO soon becomes so. The scores' signs,
    and so the deployed decisions, stay.
    """
    margins = np.abs(scores.astype(np.float64))
    scale = 1.0
    while np.mean(1 - np.tanh(scale * margins / 2)) / 2 < exploration:
        scale *= 0.9
    last = policy.layers[-1]
    layers = (*policy.layers[:-1], Layer(last.kernel * scale, last.bias * scale))
    return dataclasses.replace(policy, layers=layers)


def advantages(costs: Sequence[float], decisions: int) -> list[float]:
    """Bytes by which each rollout of a module beat the mean of the others, over sqrt(decisions).

    The spread of those bytes grows with that root, so large modules do not drown out small ones.
    """
    total, others = sum(costs), len(costs) - 1
    return [((total - cost) / others - cost) / math.sqrt(decisions) for cost in costs]


def _distribution(scores: tf.Tensor) -> Any:
    return agents.tfp.distributions.Categorical(agents.two_logits(scores), dtype=tf.int32)


def _tasks(round_: Round, policy: Policy) -> list[_Task]:
    tasks, builder = [], round_.builder
    for build in round_.builds:
        deciding = {
            index: compiled.decisions
            for index, compiled in enumerate(build.compiled)
            if compiled.decisions and not builder.is_banned(build.project.modules[index])
        }
        if not link_cost(build.project):
            definitions = round_.definitions.get(build.project.name, {})
            cost = ModuleCost(build, builder.objective, definitions)
            tasks += [_Task(build, (index,), [log], cost) for index, log in deciding.items()]
        elif logs := _sampled(policy, build.logs):
            modules = (index for index, log in deciding.items() if _sampled(policy, [log]))
            tasks.append(_Task(build, tuple(modules), logs))
    return tasks


def _sampled(policy: Policy, logs: Iterable[Decisions | None]) -> list[Decisions]:
    """Those of `logs` in which the network makes at least one decision."""
    asked = (log for log in logs if log and policy.mode(log.phase) == "network")
    return [log for log in asked if not log.sites["forced"].all()]


def _roll_out(
    round_: Round, policy: Policy, tasks: Sequence[_Task], rollouts: int
) -> list[_Episode]:
    """Samples each task several times. Those whose rollouts all cost the same are dropped."""
    builder = round_.builder
    advisor: Any = advisor_for(builder.llvm, policy)
    drawn = [
        (task, dataclasses.replace(advisor, seed=int(round_.random.integers(1 << 62))))
        for task in tasks
        for _ in range(rollouts)
    ]
    jobs = [Job(t.build.project.modules[t.modules[0]], seeded) for t, seeded in drawn if t.cost]
    compiles = iter(builder.compile(jobs))
    builds = builder.rebuild(
        [t.build for t, _ in drawn if not t.cost],
        [Changes(dict.fromkeys(t.modules, seeded), seeded) for t, seeded in drawn if not t.cost],
    )
    episodes = []
    for task in tasks:
        outcomes: list[tuple[float, Sequence[Decisions | None]]]  # bytes, and the logs
        if task.cost:
            good = filter(None, itertools.islice(compiles, rollouts))
            outcomes = [(task.cost(task.modules[0], c), [c.decisions]) for c in good]
        else:
            linked = (b for b in itertools.islice(builds, rollouts) if not b.link_error)
            outcomes = [(builder.objective.size(b), b.logs) for b in linked]
        if len(set(costs := [cost for cost, _ in outcomes])) > 1:
            gains = advantages(costs, sum(map(len, task.logs)))
            for (_, logs), gain in zip(outcomes, gains, strict=True):
                episodes += [_Episode(log, gain) for log in _sampled(policy, logs)]
    return episodes
