"""From a run's folder to the bytes of an ONNX file. The environment's code is not needed."""

import json
import logging
import warnings
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import onnx
import onnxscript  # noqa: F401 (PyTorch's exporter would miss it only after the run is loaded)
import torch

from kbrl_cli.envs.conversion import set_conversion
from kbrl_cli.envs.legal_moves import mask_reader
from kbrl_cli.injection.component_task import task_for
from kbrl_cli.runs.agent import stand_in_for
from kbrl_cli.runs.folder import read_settings
from kbrl_cli.runs.models import BEST_MODEL, MODEL, load_learner
from kbrl_cli.runs.saved import note_if_unfinished
from kbrl_cli.runs.shields import own_rules_only
from kbrl_cli.runs.spaces import read_spaces
from kbrl_cli.runs.tasks import encoder_for
from kbrl_cli.tools.export.graph import AgentGraph

log = logging.getLogger("kbrl")

OPSET = 18


class Exported(NamedTuple):
    content: bytes
    inputs: dict[str, str]
    """By name, each one's type and shape."""
    outputs: dict[str, str]
    shield: list[str]
    """What makes up `allowed`: the rule file, a function, or the environment's legal moves."""
    rules_arguments: dict[str, Any]
    """What `load_rules` needs besides the file and the environment."""


def export_run(folder: Path, best: bool) -> Exported:
    settings = read_settings(folder)
    trained = own_rules_only(settings)
    with closing(stand_in_for(trained, *read_spaces(folder))) as env:
        set_conversion(env, trained.conversion)
        rules = trained.build_rules(env)
        task = task_for(env, rules, encoder_for(env, trained, rules), settings.enforced)
        learner = load_learner(trained, task, folder / (BEST_MODEL if best else MODEL))
        # As for `load_agent`, a mask in the observation also binds a run from before such masks were read.
        obeys_mask = settings.legal_moves or (
            mask_reader(env) is not None and "legal_moves" in settings.origin.defaulted
        )
    note_if_unfinished(folder)
    sources = {
        "the rule file": settings.enforced and rules is not None and rules.has_shield,
        f"--allowed {settings.allowed}": settings.enforced and settings.allowed is not None,
        "the environment's legal moves": obeys_mask,
    }
    shield = [name for name, binds in sources.items() if binds]
    if shield and settings.shield_mode == "replace":
        log.warning(
            "This run drew at random in place of a forbidden action. The graph takes the best allowed one."
        )
    model = _traced(AgentGraph(learner, task, bool(shield)).cpu().eval())
    arguments = {name: value for name in ("constants", "levels") if (value := getattr(settings, name))}
    about = {"env": settings.env, "algo": settings.algo, "rules": settings.rules_text or ""}
    onnx.helper.set_model_props(model, about | {name: json.dumps(value) for name, value in arguments.items()})
    inputs, outputs = (
        {each.name: _signature(each) for each in ends} for ends in (model.graph.input, model.graph.output)
    )
    return Exported(model.SerializeToString(), inputs, outputs, shield, arguments)


def _traced(graph: AgentGraph) -> onnx.ModelProto:
    examples = tuple(graph.examples.values())
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists operators that no agent uses
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph,
            examples,
            input_names=list(graph.examples),
            output_names=graph.outputs,
            dynamic_shapes=(({0: "batch"},) * len(examples),),
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # its stack trace has this machine's paths
        del node.metadata_props[:]
    return model


def _signature(value: onnx.ValueInfoProto) -> str:
    tensor = value.type.tensor_type
    shape = ", ".join(size.dim_param or str(size.dim_value) for size in tensor.shape.dim)
    return f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)} [{shape}]"
