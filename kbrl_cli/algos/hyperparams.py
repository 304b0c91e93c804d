"""The settings that each learner takes, with SB3's names and defaults. No torch is imported."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from kbrl_cli.errors import UserError, unknown
from kbrl_cli.injection.method_settings import MethodSettings

Count = Annotated[int, Field(ge=1)]
Growth = Annotated[float, Field(ge=0, le=100)]
Share = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
FALLING = "lin_"  # before a number that falls to 0 over the run, as RL Zoo writes it


def _steady_or_falling(value: Any) -> float | str:
    try:
        start = float(str(value).removeprefix(FALLING))
    except ValueError:
        start = 0
    if not 0 < start < float("inf"):
        raise ValueError("should be a positive number, or one that falls to 0, such as lin_1e-3")
    return value if str(value).startswith(FALLING) else start


Scheduled = Annotated[float | str, BeforeValidator(_steady_or_falling)]


class _Common(MethodSettings):
    n_envs: Annotated[int, Field(ge=1, le=1024)] = 1
    gamma: Share = 0.99
    learning_rate: Scheduled
    net_arch: list[Annotated[int, Field(ge=1, le=8192)]] = Field(default=[64, 64], max_length=16)
    activation_fn: Literal["relu", "norm_relu", "tanh"] = "relu"
    cnn: Literal["nature", "small"] = "nature"
    scale_inputs: bool | Literal["standard"] = False
    normalize_rewards: bool | Literal["return"] = False
    novelty: NonNegative = 0.0
    novelty_fraction: Positive = 0.5
    optimizer_class: Literal["Adam", "RMSprop", "RMSpropTFLike"] | None = None
    optimizer_eps: Positive | None = None
    clip_rewards: bool = False
    reward_scale: Positive = 1.0


class _OffPolicy(_Common):
    buffer_size: Count = 1_000_000
    learning_starts: Annotated[int, Field(ge=0)] = 100
    batch_size: Annotated[int, Field(ge=1, le=65_536)] = 32
    tau: Annotated[float, Field(gt=0, le=1)] = 1.0
    train_freq: Count = 4
    gradient_steps: Annotated[int, Field(ge=-1)] = 1
    n_steps: Annotated[int, Field(ge=1, le=1000)] = 1
    target_update_interval: Count = 10_000
    max_grad_norm: Positive | None = 10.0


class _EpsilonGreedy(_OffPolicy):
    exploration_initial_eps: Share = 1.0
    exploration_final_eps: Share = 0.05
    exploration_fraction: Annotated[float, Field(gt=0)] = 0.1
    exploration_steps: Count | None = None
    exploration_clock: Literal["all", "exploring"] = "all"
    cut_returns: bool = False


class _Dqn(_EpsilonGreedy):
    learning_rate: Scheduled = 1e-4
    loss: Literal["huber", "mse"] = "huber"


class _QrDqn(_EpsilonGreedy):
    learning_rate: Scheduled = 5e-5
    exploration_final_eps: Share = 0.01
    exploration_fraction: Annotated[float, Field(gt=0)] = 0.005
    max_grad_norm: Positive | None = None
    n_quantiles: Annotated[int, Field(ge=1, le=1000)] = 200


class _Sac(_OffPolicy):
    learning_rate: Scheduled = 3e-4
    tau: Annotated[float, Field(gt=0, le=1)] = 0.005
    train_freq: Count = 1
    target_update_interval: Count = 1
    initial_ent_coef: Positive = 0.1
    target_entropy_share: Annotated[float, Field(ge=0, lt=1)] = 0.5


class _OnPolicy(_Common):
    activation_fn: Literal["relu", "norm_relu", "tanh"] = "tanh"
    ent_coef: NonNegative = 0.0
    vf_coef: NonNegative = 0.5
    max_grad_norm: Positive = 0.5


class _A2c(_OnPolicy):
    learning_rate: Scheduled = 7e-4
    n_steps: Count = 5
    gae_lambda: Share = 1.0
    normalize_advantage: bool = False
    use_rms_prop: bool = True
    rms_prop_eps: Positive = 1e-5


class _Ppo(_OnPolicy):
    learning_rate: Scheduled = 3e-4
    n_steps: Count = 2048
    gae_lambda: Share = 0.95
    normalize_advantage: bool = True
    batch_size: Annotated[int, Field(ge=2, le=65_536)] = 64
    n_epochs: Count = 10
    clip_range: Scheduled = 0.2
    clip_range_vf: Scheduled | None = None
    target_kl: Positive | None = None


_MODELS: dict[str, type[_Common]] = {
    "dqn": _Dqn,
    "double-dqn": _Dqn,
    "dueling-dqn": _Dqn,
    "qrdqn": _QrDqn,
    "a2c": _A2c,
    "ppo": _Ppo,
    "discrete-sac": _Sac,
}
_ADDED = (
    "novelty",
    "novelty_fraction",
    "optimizer_class",
    "optimizer_eps",
    "cut_returns",
    *MethodSettings.model_fields,
)
ALGOS = tuple(_MODELS)
EPSILON_GREEDY = tuple(name for name, model in _MODELS.items() if issubclass(model, _EpsilonGreedy))
ON_POLICY = tuple(name for name, model in _MODELS.items() if issubclass(model, _OnPolicy))


def combine(algo: str, preset: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Every setting of `algo`: those `given`, else the preset's, else SB3's default."""
    if not isinstance(given, dict):
        raise UserError(f"`hyperparams` should be a dictionary, such as {{'gamma': 0.9}}, not {given!r}")
    given = dict(given)
    nested = given.pop("policy_kwargs", {})
    if not isinstance(nested, dict):
        raise UserError("setting `policy_kwargs` should be a dictionary, such as {'net_arch': [64, 64]}")
    given = nested | given
    if activation := given.get("activation_fn"):  # SB3 takes a class, and RL Zoo writes nn.ReLU
        given["activation_fn"] = getattr(activation, "__name__", str(activation)).removeprefix("nn.").lower()
    if optimizer := given.get("optimizer_class"):
        given["optimizer_class"] = getattr(optimizer, "__name__", str(optimizer)).rpartition(".")[2]
    if options := given.pop("optimizer_kwargs", None):
        if not isinstance(options, dict) or options.keys() != {"eps"}:
            raise UserError(f"setting `optimizer_kwargs` takes only `eps`, not {options!r}")
        given["optimizer_eps"] = options["eps"]
    if isinstance(towers := given.get("net_arch"), dict) and towers.keys() == {"pi", "vf"}:
        if towers["pi"] != towers["vf"]:
            raise UserError("setting `net_arch` is for actor and critic alike: `pi` must equal `vf`")
        given["net_arch"] = towers["pi"]
    if "exploration_fraction" in given:
        given.setdefault("exploration_steps", None)

    model = _MODELS[algo]
    for name in given:
        if name not in model.model_fields:
            raise unknown(f"{algo} setting", name, model.model_fields)
    try:
        return model(**(preset | given)).model_dump()
    except ValidationError as error:
        raise invalid_setting(error) from None


def without_unused(algo: str, hyperparams: dict[str, Any]) -> dict[str, Any]:
    """Less the settings that came after the first release and are at their defaults."""
    fields = _MODELS[algo].model_fields
    return {
        name: value
        for name, value in hyperparams.items()
        if name not in _ADDED or value != fields[name].default
    }


def invalid_setting(error: ValidationError) -> UserError:
    """Pydantic's first complaint, as one line."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return UserError(f"setting `{first['loc'][0]}` {reason}, not {first['input']!r}")
