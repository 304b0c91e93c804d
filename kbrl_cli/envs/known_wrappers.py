"""The wrappers that data, such as a preset or a run's folder, may name without the user's consent.

They are listed one by one: the same packages also have `Monitor` and `RecordVideo`, which write files.
"""

from kbrl_cli.envs.source_files import source_files
from kbrl_cli.literals import split_call

FRAME_STACK = "kbrl_cli.envs.frame_stack.FrameStack"
_BY_MODULE = {
    "gymnasium.wrappers": """
        ClipReward DelayObservation DiscretizeAction DiscretizeObservation FilterObservation
        FlattenObservation FrameStackObservation GrayscaleObservation MaxAndSkipObservation
        NormalizeObservation NormalizeReward RepeatAction RescaleObservation ReshapeObservation
        ResizeObservation StickyAction TimeAwareObservation TimeLimit""",
    "stable_baselines3.common.atari_wrappers": "ClipRewardEnv MaxAndSkipEnv StickyActionEnv WarpFrame",
    "sb3_contrib.common.wrappers": "TimeFeatureWrapper",
    "minigrid.wrappers": """
        ActionBonus DictObservationSpaceWrapper DirectionObsWrapper FlatObsWrapper FullyObsWrapper
        ImgObsWrapper NoDeath OneHotPartialObsWrapper PositionBonus ReseedWrapper RGBImgObsWrapper
        RGBImgPartialObsWrapper StochasticActionWrapper SymbolicObsWrapper ViewSizeWrapper""",
    "rl_zoo3.wrappers": """
        DelayedRewardWrapper FrameSkip MaskVelocityWrapper TimeFeatureWrapper TruncatedOnSuccessWrapper
        YAMLCompatResizeObservation""",
}
KNOWN = {
    FRAME_STACK,
    *(f"{module}.{name}" for module, names in _BY_MODULE.items() for name in names.split()),
}


def dotted_name(wrapper: str) -> str:
    """`module:Name(arguments)` or `module.Name` as `module.Name`."""
    return split_call(wrapper)[0].replace(":", ".")


def is_known_wrapper(wrapper: str) -> bool:
    # A folder in the working directory may bear the name of a package that is not installed.
    return dotted_name(wrapper) in KNOWN and not source_files([wrapper])
