import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kbrl_cli.envs.config import EnvConfig
from kbrl_cli.envs.gridmap import DEFAULT_MAP, load_map
from kbrl_cli.envs.make import make_env, resolve_env, reward_threshold
from kbrl_cli.errors import UserError

UP, RIGHT, DOWN, LEFT = range(4)
SMALL = "S.T\n#..\n..G\n"


def gridworld(**kwargs):
    env = make_env(resolve_env(EnvConfig(env="gridworld", env_kwargs=kwargs)))
    env.reset(seed=0)
    return env


def test_the_fixed_map_takes_14_steps_and_its_goal_is_580():
    assert load_map(DEFAULT_MAP).shortest_path() == 14
    assert reward_threshold(gridworld()) == 580


def test_rewards_and_ends():
    env = gridworld(map=SMALL)
    steps = [env.step(action)[:3] for action in (UP, DOWN, LEFT, RIGHT, DOWN, DOWN, RIGHT)]
    blocked = [(0, -1, False)] * 3
    assert steps == [*blocked, (1, -1, False), (4, -1, False), (7, -1, False), (8, 600, True)]
    env.reset()
    env.step(RIGHT)
    assert env.step(RIGHT)[:3] == (2, -600, True)


def test_info_gives_the_place_and_the_neighbours():
    env = gridworld(map=SMALL)
    env.step(RIGHT)
    env.step(DOWN)
    info = env.step(RIGHT)[4]
    assert info == {"row": 1, "column": 2, "neighbors": {"up": 2, "right": 1, "down": 3, "left": 0}}


def test_an_episode_is_cut_off_at_500_steps():
    env = gridworld()
    assert [env.step(UP)[3] for _ in range(500)] == [False] * 499 + [True]


def test_the_drawings_show_the_agent_where_it_is():
    text, image = (gym.make("kbrl/GridWorld-v0", map=SMALL, render_mode=m) for m in ("ansi", "rgb_array"))
    for env in (text, image):
        env.reset()
        env.step(RIGHT)
        env.step(DOWN)
    assert text.render() == "S.T\n#A.\n..G\n"
    frame = image.render().astype(int)
    blue = np.argwhere(frame[..., 2] - frame[..., 0] > 100)
    assert (blue // (len(frame) // 3) == (1, 1)).all() and len(blue)


@pytest.mark.parametrize(
    "content",
    [
        b"S.T\r\n#..\r\n..G\r\n",
        b"S.T\r#..\r..G",
        b"\xef\xbb\xbfS.T\n#..\n..G",
        b"\n\nS.T  \n\n#..\t\n  ..G\n\n",
        b"S\t.\tT\n# . .\n.\xc2\xa0.\xc2\xa0G\n",
        "% 我的地图\nS.T % ловушка\n#..\n..G\n".encode(),
    ],
)
def test_maps_as_people_save_them_are_inlined_clean(tmp_path, content):
    path = tmp_path / "my map.txt"
    path.write_bytes(content)
    config = resolve_env(EnvConfig(env="gridworld", env_kwargs={"map": str(path)}))
    path.unlink()
    assert config.env_kwargs == {"map": SMALL}
    assert resolve_env(config) == config


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"S.\n\n.xG\n", r"m.txt:3:2: unknown cell 'x'"),
        (b"S..\n.G\n", "m.txt:2: this row has 2 cells, but the first has 3"),
        (b"", "exactly one start `S`, and this has 0"),
        (b"SSG", "exactly one start `S`, and this has 2"),
        (b"S..", "needs a goal"),
        (b"ST\n#G", "block every path"),
        ("SG".encode("utf-16"), "not UTF-8"),
        (b"SG" + b"." * 10_000, "10,002 cells, and the limit is 10,000"),
        (b"SG" + b" " * 2_000_000, "at most 1,000,000 characters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_maps_are_refused_with_the_cause(tmp_path, content, message):
    (tmp_path / "m.txt").write_bytes(content)
    with pytest.raises(UserError, match=message):
        gridworld(map=str(tmp_path / "m.txt"))


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.text("..#T", min_size=4, max_size=4), max_size=3), st.lists(st.integers(0, 3), max_size=20)
)
def test_neighbours_foretell_every_step(rows, actions):
    env = gridworld(map="\n".join(["S..G", *rows, ""]))
    cell, info = env.reset()
    for action in actions:
        code = list(info["neighbors"].values())[action]
        after, reward, terminated, _, info = env.step(action)
        assert (reward, terminated) == [(-1, False), (-1, False), (-600, True), (600, True)][code]
        assert after - cell == (0 if code == 1 else (-4, 1, 4, -1)[action])
        if terminated:
            break
        cell = after
