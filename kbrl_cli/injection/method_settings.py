"""The constants of the methods. They are given among a learner's hyperparameters."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class MethodSettings(BaseModel):
    """docs/methods.md describes each."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    advice_bonus: Annotated[float, Field(ge=0, le=50)] = 8.0
    advice_trials: Annotated[float, Field(ge=0, le=0.5)] = 0.33
    advice_recency: Annotated[float, Field(ge=0, le=8)] = 2.0
    advice_rehearsals: Annotated[float, Field(ge=0, le=100)] = 0.25
    rule_trust: bool = True
    value_margin: Annotated[float, Field(gt=0)] = 0.1
    clone_steps: Annotated[int, Field(ge=0)] = 1500
    shape_penalty: Annotated[float, Field(ge=0)] = 0.2
