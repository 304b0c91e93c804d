import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.encoding import Encoder
from kbrl_cli.envs.make import make_env
from kbrl_cli.errors import UserError

sizes = st.integers(1, 4)
leaves = st.one_of(
    st.builds(spaces.Discrete, sizes, start=st.integers(-3, 3)),
    st.builds(
        spaces.Box,
        st.just(0),
        st.just(255),
        st.lists(sizes, max_size=3).map(tuple),
        st.sampled_from([np.float32, np.float64, np.uint8, np.int64]),
    ),
    st.builds(spaces.MultiBinary, sizes),
    st.builds(spaces.MultiDiscrete, st.lists(sizes, min_size=1, max_size=3)),
)
nested = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("cab"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=6,
)
IMAGE = spaces.Box(0, 255, (40, 50, 3), np.uint8)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(nested, st.integers(0, 2))
def test_encoding_is_gymnasiums_flatten_then_the_memory(space, memory_size):
    space.seed(0)
    obs, memory = space.sample(), np.arange(memory_size, dtype=np.float32) - 5
    encoder = Encoder(space, memory_size=memory_size)
    encoded = encoder.encode(obs, memory)
    assert np.array_equal(encoded, np.concatenate([spaces.flatten(space, obs), memory]).astype(np.float32))
    assert encoded.dtype == np.float32 and encoded in encoder.space


def test_a_flat_observation_is_not_copied():
    obs = np.zeros(4, np.float32)
    assert Encoder(spaces.Box(-1, 1, (4,))).encode(obs) is obs


def test_minigrids_mission_is_left_out_and_its_grid_is_no_image():
    env = make_env(EnvConfig(env="MiniGrid-DoorKey-5x5-v0", gym_packages=["minigrid"]))
    obs, _ = env.reset(seed=0)
    encoder = Encoder(env.observation_space)
    assert encoder.notices == ['obs["mission"] is text, so the network does not see it']
    assert encoder.encode(obs).shape == (4 + 7 * 7 * 3,)
    chosen = Encoder(env.observation_space, ["image"])
    assert np.array_equal(chosen.encode(obs), obs["image"].ravel())
    assert chosen.notices == []


def test_images_become_channel_first():
    image = np.random.default_rng(0).integers(256, size=IMAGE.shape, dtype=np.uint8)
    encoder = Encoder(spaces.Dict(view=IMAGE, task=spaces.Text(9)))
    assert encoder.space == spaces.Box(0, 255, (3, 40, 50), np.uint8)
    assert np.array_equal(encoder.encode({"view": image, "task": "go"})[1], image[..., 1])
    assert Encoder(spaces.Box(0, 255, (40, 50), np.uint8)).encode(image[..., 0]).shape == (1, 40, 50)
    assert Encoder(spaces.Box(0, 255, (4, 84, 84), np.uint8)).space.shape == (4, 84, 84)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spaces.Text(5),), "only text"),
        ((spaces.Dict(jobs=spaces.Sequence(spaces.Discrete(2))),), r'obs\["jobs"\] is a Sequence space'),
        ((spaces.Tuple([IMAGE, spaces.Box(0, 255, (60, 60), np.uint8)]),), "images of different sizes"),
        ((spaces.Discrete(10**9),), "1,000,000,000 inputs, and the limit is 100,000"),
        ((spaces.Dict(load=spaces.Discrete(2)), ["laod"]), "did you mean `load`"),
        ((spaces.Discrete(2), ["a"]), "needs a Dict or Tuple"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(UserError, match=message):
        Encoder(*arguments)


@pytest.mark.parametrize("value", [0, 4])
def test_a_value_outside_its_space_never_lands_in_another_input(value):
    encoder = Encoder(spaces.Tuple([spaces.Discrete(3, start=1), spaces.Discrete(2)]))
    with pytest.raises(UserError, match=rf"obs\[0\] is {value}, which is outside"):
        encoder.encode((value, 0))
