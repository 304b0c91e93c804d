"""On small spaces, what the rules allow and advise equals what trying every action gives."""

import itertools
import math
from random import Random

import numpy as np
import pytest
from gymnasium import spaces

from kbrl_cli.knowledge.components.space import ActionSpace
from kbrl_cli.knowledge.rules import Rules
from kbrl_cli.knowledge.world import World, layout_of

SEED = 0
SPACES = {
    "integers": spaces.MultiDiscrete([3, 4, 2, 3], start=[0, -1, 0, 1]),
    "bits": spaces.MultiBinary(6),
    "floats": spaces.Box(-0.2, 0.6, (3,)),
}
PYTHON = {"abs": abs, "min": min, "max": max, "floor": math.floor}


def rules_for(space, text):
    components = ActionSpace.of(space, 5)
    world = World("toy", layout_of(spaces.Box(-9, 9, (3,))), range(0), components=components)
    return Rules("my.bc", text, world), components


def number(random, n, depth):
    """An expression that is both a rule file's and Python's."""
    kind = random.randrange(9 if depth else 3)
    if kind < 3:
        return random.choice(
            [f"act[{random.randrange(n)}]"] * 4 + [f"obs[{random.randrange(3)}]", "0.3", "2"]
        )
    a, b = number(random, n, depth - 1), number(random, n, depth - 1)
    terms = [f"{random.choice(['', '2 * ', '0.1 * ', '-', 'obs[0] * '])}act[{at}]" for at in range(n)]
    total = f"({' + '.join(random.sample(terms, random.randint(2, n)))})"
    return random.choice(
        [
            *[total] * 5,
            *(f"({a} {operator} {b})" for operator in "+-*"),
            *(f"abs({a} - {b})", f"min({a}, {b})", f"max({a}, {b}, 1)", f"floor({total})", f"({total} / 3)"),
            f"({a} if {condition(random, n, 0)} else {b})",
        ]
    )


def condition(random, n, depth):
    if depth and random.random() < 0.4:
        a, b = condition(random, n, depth - 1), condition(random, n, depth - 1)
        return random.choice([f"({a} and {b})", f"({a} or {b})", f"(not ({a} and {b}))"])
    left = f"act[{random.randrange(n)}] + {number(random, n, depth)}"
    right = random.choice(["obs[1]", "0.3", "0.6", "1", "3", number(random, n, 0)])
    return f"({left} {random.choice(['<', '<=', '>', '>', '>=', '==', '!='])} {right})"


def holds(text, obs, values):
    return eval(text, PYTHON | {"obs": obs, "act": values})


def paths(decision, advised=False, chosen=()):
    if len(chosen) == len(decision.space):
        return [chosen]
    step = decision.next(chosen)
    assert step.allowed or not chosen, "an allowed choice led to a dead end"
    indices = (advised and step.advised_indices) or step.allowed_indices
    return [path for index in indices for path in paths(decision, advised, (*chosen, index))]


def cases(kind, seed, advice=False):
    random, n = Random(seed), len(ActionSpace.of(SPACES[kind]))
    for _ in range(15):
        shields = [condition(random, n, 2) for _ in range(random.randint(1, 2))]
        shields = [f"({a} and {condition(random, n, 1)})" if random.random() < 0.3 else a for a in shields]
        wanted = [f"act[{at}] {random.choice('<>')} obs[2]" for at in random.sample(range(n), 2 * advice)]
        text = "".join(f"action bad({at}) := {each}.\n-bad({at}).\n" for at, each in enumerate(shields))
        text += "".join(f"action good({at}) := {each}.\ngood({at}).\n" for at, each in enumerate(wanted))
        rules, space = rules_for(SPACES[kind], text)
        for _ in range(2):
            obs = np.array([random.choice([-1, 0, 0.1, 0.3, 0.5, 1, 2]) for _ in range(3)], np.float32)
            decision = rules.decide_components(obs, must_act=False)
            allowed = [
                indices
                for indices in itertools.product(*space.domains)
                if not any(holds(each, obs, decision.values(indices)) for each in shields)
            ]
            yield decision, allowed, obs, shields, wanted


@pytest.mark.parametrize("kind", SPACES)
def test_the_allowed_set_is_that_of_brute_force(kind):
    partly = 0
    for decision, allowed, obs, shields, _ in cases(kind, SEED):
        everything = list(itertools.product(*decision.space.domains))
        assert paths(decision) == allowed, (shields, obs)
        assert [everything[id_] for id_ in decision.numbered().allowed_indices] == allowed
        assert [each for each in everything if decision.allows(decision.values(each))] == allowed
        assert decision.dead_end == (not allowed)
        sizes = enumerate(decision.space.domains)
        possible = [any(each[at] == index for each in allowed) for at, domain in sizes for index in domain]
        assert decision.possible_values().tolist() == possible
        partly += 0 < len(allowed) < len(everything)
    assert partly > 5


@pytest.mark.parametrize("kind", SPACES)
def test_advice_on_different_components_all_applies_where_the_shield_lets_it(kind):
    met = 0
    for decision, allowed, obs, shields, wanted in cases(kind, SEED + 1, advice=True):
        advised = [i for i in allowed if all(holds(each, obs, decision.values(i)) for each in wanted)]
        found = paths(decision, advised=True)
        assert found == advised if advised else set(found) <= set(allowed), (shields, wanted, obs)
        met += bool(advised)
        if advised:
            followed = decision.follow(decision.values(allowed[0]))
            assert all(holds(each, obs, followed) for each in wanted), (shields, wanted, obs)
            assert not any(holds(each, obs, followed) for each in shields)
    assert met > 1


@pytest.mark.parametrize("kind", SPACES)
def test_the_nearest_action_is_allowed_and_no_allowed_level_is_nearer(kind):
    space = SPACES[kind]
    space.seed(SEED)
    for decision, allowed, obs, shields, _ in cases(kind, SEED + 2):
        if allowed:
            proposed = decision.space.values(space.sample())
            moved = decision.nearest(proposed)
            assert space.contains(decision.space.pack(moved))
            assert not any(holds(each, obs, moved) for each in shields)
            least = min(math.dist(proposed, decision.values(each)) for each in allowed)
            assert math.dist(proposed, moved) <= least + 1e-4, (shields, obs, proposed, moved)
