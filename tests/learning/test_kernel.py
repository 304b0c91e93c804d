"""Compiled updates and their cache. Each takes many seconds to build."""

import os
import shutil
import zipfile
from itertools import pairwise, product

import pytest
import torch
from stable_baselines3.common.torch_layers import FlattenExtractor

from kbrl_cli.algos.build import LEARNERS
from kbrl_cli.algos.compile import kernel, layouts
from kbrl_cli.algos.hyperparams import ALGOS
from kbrl_cli.envs.imports import import_object

needs_compiler = pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="no C++ compiler")
NO_COMPILER = "No C++ compiler was found, so the update runs uncompiled, which is slower."


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KBRL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(kernel, "_loaded", {})
    return tmp_path / "cache"


@pytest.fixture
def trained(make, doors):
    def learner_after_some_updates(algo, compile, method="teach", steps=96, **hyperparams):
        # With a tiny ε, Adam makes a whole step of the rounding error in a gradient that cancels.
        hyperparams = {"scale_inputs": True, "optimizer_eps": 1e-4} | hyperparams
        learner = make(algo, hyperparams=hyperparams, compile=compile, method=method, **doors())
        learner.advance(steps if algo == "a2c" else min(steps, 72))
        return learner.optimiser

    return learner_after_some_updates


def assert_close(compiled, eager):
    assert compiled.compiled and not eager.compiled and compiled.steps == eager.steps > 5
    torch.testing.assert_close(compiled.weights, eager.weights, rtol=0, atol=1e-5)
    torch.testing.assert_close(compiled.report, eager.report, rtol=1e-3, atol=1e-5)


# Teaching adds to a learner's own loss, so it covers that too. With it, DQN and PPO have longer tests below.
PAIRINGS = [(algo, "override" if algo in ("dqn", "ppo") else "teach") for algo in ALGOS]


@needs_compiler
@pytest.mark.parametrize(("algo", "method"), PAIRINGS)
def test_compiled_equals_eager(trained, algo, method):
    settings = {"scale_inputs": "standard", "novelty": 0.3, "activation_fn": "norm_relu"}
    compiled, eager = (trained(algo, compile, method, **settings) for compile in (True, False))
    assert (eager.objective.auxiliary is not None) == (method == "teach")
    assert (eager.weights - trained(algo, False, method, 0, **settings).weights).abs().max() > 1e-3
    assert_close(compiled, eager)


@needs_compiler
@pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
def test_compiled_ppo_equals_eager(trained, cache):
    # The second has another length of rollout, whose last batch is padded, and other rates.
    for hyperparams in ({}, {"n_steps": 12, "n_envs": 2, "clip_range": 0.01, "ent_coef": 0.1}):
        hyperparams["net_arch"] = [72, 80]  # wide enough for blocked products, and no multiple of a vector
        assert_close(trained("ppo", True, **hyperparams), trained("ppo", False, **hyperparams))
    assert len(list(cache.glob("*.pt2"))) == 1


@needs_compiler
def test_compiled_dqn_equals_eager_on_stacked_frames(make):
    settings = {"cnn": "small", "batch_size": 4, "learning_rate": 1e-5}
    learners = [make("dqn", "breakout", settings, obs="pixels", compile=each) for each in (True, False)]
    initial = learners[0].optimiser.weights.clone()
    for learner in learners:
        learner.advance(72)
    compiled, eager = (learner.optimiser for learner in learners)
    assert_close(compiled, eager)
    assert (compiled.weights - eager.weights).norm() < 0.01 * (eager.weights - initial).norm()


SMALL_SHAPES = [(8, 4, 16), (16, 8, 4), (4, 16, 2), (1, 3, 1)]
BLOCKED_SHAPES = [(64, 64, 64), (50, 30, 37), (32, 300, 200), (64, 256, 6)]


@pytest.mark.parametrize("shape", SMALL_SHAPES + BLOCKED_SHAPES)
@pytest.mark.parametrize("transposed", list(product([False, True], repeat=2)))
def test_a_rewritten_product_is_the_product(shape, transposed):
    random = torch.Generator().manual_seed(0)
    left, right = (torch.rand(size, generator=random) for size in pairwise(shape))
    left, right = (m.T.contiguous().T if t else m for m, t in zip((left, right), transposed, strict=True))
    torch.testing.assert_close(layouts.REWRITES[torch.ops.aten.mm.default](left, right), left @ right)


@pytest.mark.parametrize("shape", [(67, 64, 64), (512, 512, 512), (64, 512, 2), (8, 512, 512)])
def test_a_product_that_suits_no_block_is_left_to_blas(shape):
    assert layouts.REWRITES[torch.ops.aten.mm.default](*map(torch.ones, pairwise(shape))) is NotImplemented


@needs_compiler
def test_compiled_dqn_equals_eager_and_outlives_the_faults_of_its_cache(trained, cache, monkeypatch, caplog):
    (temporary := cache.with_name("temporary")).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    for hyperparams in ({}, {"buffer_size": 30, "n_steps": 3, "gamma": 0.5, "learning_rate": 3e-3}):
        assert_close(trained("dqn", True, **hyperparams), trained("dqn", False, **hyperparams))
    (package,) = cache.glob("*.pt2")
    assert not list(temporary.glob("aotinductor*"))
    whole, eager = package.read_bytes(), trained("dqn", False)

    def in_a_new_process():
        kernel._loaded.clear()
        caplog.clear()
        return trained("dqn", True)

    with monkeypatch.context() as without:  # a kept kernel needs no compiler
        without.setenv("CXX", "no-such-compiler")
        assert_close(in_a_new_process(), eager)

    # The compiler has been tried above. From here on, what it made is enough.
    monkeypatch.setattr(kernel, "_build", lambda target, *_: target.write_bytes(whole))
    with zipfile.ZipFile(package) as archive:
        library = next(entry for entry in archive.infolist() if entry.filename.endswith(".so"))
    middle = library.header_offset + library.compress_size // 2
    zipfile.ZipFile(package, "w").close()
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in (package.read_bytes(), b"", whole[:middle], flipped):
        package.write_bytes(damaged)
        assert_close(in_a_new_process(), eager)
        assert package.read_bytes() == whole

    monkeypatch.setenv("KBRL_CACHE_DIR", str(package / "below-a-file"))
    assert_close(in_a_new_process(), eager)
    assert "cannot be written to; set KBRL_CACHE_DIR" in caplog.text


@pytest.mark.parametrize(
    ("algo", "view"), [("dqn", "box"), ("qrdqn", "box"), ("discrete-sac", "box"), ("ppo", "image")]
)
def test_with_no_compiler_a_run_says_so_and_is_the_eager_one(run, doors, monkeypatch, caplog, algo, view):
    monkeypatch.setenv("CXX", "no-such-compiler")
    runs = [
        run(algo, compile=wanted, steps=48, env_kwargs={"view": view}, **doors()) for wanted in (True, False)
    ]
    assert [record.message for record in caplog.records if record.name == "kbrl"] == [NO_COMPILER]
    assert not runs[0]["compiled"]
    first, second = (zipfile.Path(each["folder"] / "model.zip", "policy.pth").read_bytes() for each in runs)
    assert first == second


class Scaled(FlattenExtractor):
    """A user's layer, whose setting does not show when it is printed."""

    def __init__(self, observation_space, factor):
        super().__init__(observation_space)
        self.factor = factor

    def forward(self, observations):
        return super().forward(observations) * self.factor(1.0)


@pytest.fixture
def kernel_name(tiny_envs, monkeypatch):
    """The file in which a model would look for its kernel."""

    def name_of(algo, view="box", **policy_kwargs):
        asked = []
        monkeypatch.setattr(kernel, "_cached", lambda package: asked.append(package.name) or print)
        policy, env = (
            "CnnPolicy" if view == "image" else "MlpPolicy",
            import_object(f"{tiny_envs}:Doors")(view),
        )
        small = {"buffer_size": 10} if algo == "dqn" else {}
        LEARNERS[algo](policy, env, policy_kwargs=policy_kwargs, **small).prepare(10)
        return asked[0]

    return name_of


@pytest.mark.parametrize("algo", ["dqn", "a2c"])
def test_a_kernels_name_covers_all_that_the_update_depends_on(kernel_name, algo):
    def scaled(factor):
        options = {"features_extractor_class": Scaled, "features_extractor_kwargs": {"factor": factor}}
        return kernel_name(algo, **options)

    names = [kernel_name(algo, "image", normalize_images=each) for each in (True, False)]
    names += [kernel_name(algo), scaled(lambda x: 2 * x), scaled(lambda x: 3 * x)]
    names += [scaled(lambda x, by=by: torch.tensor([x, by])) for by in (2.0, 3.0)]
    assert len(set(names)) == len(names)
    assert [kernel_name(algo), scaled(lambda x: x + x)] == names[2:4]


@needs_compiler
@pytest.mark.parametrize(
    "moved",
    [
        "torch._inductor.aoti_compile_and_package",
        "torch.cpu.get_capabilities",
        "torch._C._create_function_from_trace",
    ],
)
def test_a_moved_pytorch_internal_leaves_the_update_uncompiled(trained, monkeypatch, caplog, moved):
    eager = trained("dqn", False)
    monkeypatch.delattr(moved)
    monkeypatch.delattr("torch.export.export")
    kernel.versions.cache_clear()
    uncompiled = trained("dqn", True)
    assert not uncompiled.compiled and torch.equal(uncompiled.weights, eager.weights)
    assert "could not be compiled" in caplog.text
