"""What SB3 lets a user change and our learners would ignore. It is refused instead."""

from typing import Any

from stable_baselines3.common import buffers
from torch import nn

from kbrl_cli.algos.compile.identity import is_known

_STOCK = "Use the stock SB3 class for that"
_REPLACED_METHODS = ("train", "collect_rollouts", "_sample_action", "_store_transition", "_on_step")
_BYPASSED_POLICY_METHODS = ("forward", "evaluate_actions", "get_distribution", "predict_values", "_predict")
_STOCK_BUFFERS = (None, buffers.ReplayBuffer, buffers.NStepReplayBuffer, buffers.RolloutBuffer)
_LAYERS_WITH_MODES = (nn.modules.dropout._DropoutNd, nn.modules.batchnorm._BatchNorm)
# These are built into the tables, the optimiser or the loop.
_FIXED = (
    *("n_steps", "batch_size", "buffer_size", "train_freq", "gradient_steps", "target_update_interval"),
    *("exploration_schedule", "replay_buffer", "rollout_buffer", "policy"),
)


def fixed_settings(model: Any) -> dict[str, Any]:
    """What cannot change once the model is built."""
    names = (*_FIXED, "gamma") if hasattr(model, "replay_buffer") else _FIXED
    options = {key: value for key, value in model.policy.optimizer.param_groups[0].items() if key != "params"}
    return {name: getattr(model, name) for name in names if hasattr(model, name)} | {
        "policy.optimizer": (id(model.policy.optimizer), options),
        "the network's layers": [parameter.data_ptr() for parameter in model.policy.parameters()],
    }


def refuse_changes(model: Any, built_with: dict[str, Any]) -> None:
    for name, value in fixed_settings(model).items():
        if value != built_with[name]:
            raise ValueError(
                f"kbrl's learners cannot change {name} once they are built: give it to the constructor, "
                "or to `load`"
            )
    if frozen := [name for name, parameter in model.policy.named_parameters() if _is_frozen(name, parameter)]:
        raise ValueError(f"kbrl's learners train every layer, and {frozen[0]} is frozen. {_STOCK}")


def refuse_extensions(model: Any) -> None:
    for owner, names in ((model, _REPLACED_METHODS), (model.policy, _BYPASSED_POLICY_METHODS)):
        for name in names:
            if name in vars(owner) or not is_known(getattr(type(owner), name, nn.Module)):
                raise ValueError(
                    f"{type(owner).__name__} overrides `{name}`, which kbrl's learners never call. {_STOCK}"
                )
    for kind in ("replay_buffer", "rollout_buffer"):
        own_options = getattr(model, f"{kind}_kwargs", {}).keys() - {"n_steps", "gamma"}
        if getattr(model, f"{kind}_class", None) not in _STOCK_BUFFERS or own_options:
            raise ValueError(
                f"kbrl's learners have a buffer of their own, and take no {kind}_class or {kind}_kwargs. "
                + _STOCK
            )
    for layer in model.policy.modules():
        if isinstance(layer, _LAYERS_WITH_MODES):
            raise ValueError(
                f"kbrl's learners have no training mode, which {type(layer).__name__} needs. {_STOCK}"
            )


def _is_frozen(name: str, parameter: nn.Parameter) -> bool:
    return not parameter.requires_grad and "_target." not in name
