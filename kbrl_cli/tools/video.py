"""Draws a trace as a GIF: the environment's own image, over a caption of the step."""

import os
import textwrap
from pathlib import Path

import gymnasium as gym
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from kbrl_cli.atomic import atomic_write
from kbrl_cli.envs.imports import describe
from kbrl_cli.errors import UserError
from kbrl_cli.tools.trace import Trace, TraceStep, cite

# Frames are kept until the file is written, at about a quarter of a megabyte each.
MAX_FRAMES = 3000
# Any faster, and the captions cannot be read.
DEFAULT_MAX_FPS = 15

_WIDTH, _SCENE_HEIGHT, _MARGIN, _LINE_HEIGHT, _BORDER = 520, 420, 10, 18, 5
_RULE_LINES = 4
_CAPTION_LINES = 4 + _RULE_LINES
_LAST_FRAME_MS = 2000
_BACKGROUND, _TEXT, _DIM = "#16181d", "#ffffff", "#a9b0bb"
_ADVICE, _SHIELD, _VIOLATION = "#5cc8ff", "#ffb020", "#ff5c5c"

Line = tuple[str, str]  # a text and its colour


class Video:
    """Call `add_step` before each step, and `save` after the last."""

    def __init__(self, env: gym.Env, title: str, fps: float | None) -> None:
        # Pygame draws off screen here, and would complain where it finds no display.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        self._env, self._title = env, title
        self._fps = fps or min(env.metadata.get("render_fps") or DEFAULT_MAX_FPS, DEFAULT_MAX_FPS)
        # Matplotlib ships this font, and it has the rules' symbols.
        self._font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSansMono.ttf"), 13)
        self._columns = int((_WIDTH - 2 * _MARGIN) // self._font.getlength("m"))
        self._frames: list[Image.Image] = []
        self._interventions = 0

    def add_step(self, record: TraceStep) -> None:
        self._interventions += bool(record.intervention)
        event = _event(record)
        caption = [
            (self._score(f"step {record.step}", record.return_before), _TEXT),
            (f"action  {record.action.name}", _TEXT),
            event,
            *self._rules(record),
        ]
        self._add(caption, event[1] if record.intervention or record.violation else None)

    def save(self, path: Path, trace: Trace) -> None:
        when = f"{'ended' if trace.finished else 'stopped'} after {trace.records[-1].step + 1} steps"
        self._add([(self._score(when, trace.total_reward), _TEXT)], None)
        first, *rest = self._frames
        # GIF counts in hundredths of a second, and viewers slow down anything under two.
        durations = [max(2, round(100 / self._fps)) * 10] * len(rest) + [_LAST_FRAME_MS]
        with atomic_write(path) as file:
            first.save(
                file, "GIF", save_all=True, append_images=rest, duration=durations, loop=0, optimize=False
            )

    def _score(self, when: str, total: float) -> str:
        tally = f"   interventions {self._interventions}" if self._interventions else ""
        return f"{when}   return {total:.6g}{tally}"

    def _rules(self, record: TraceStep) -> list[Line]:
        """Each rule gets an equal share of the lines, so that a long one hides no other."""
        shown = record.fired[:_RULE_LINES]
        lines: list[Line] = []
        for rule in shown:
            colour = {"shield": _SHIELD, "advice": _ADVICE, "cloud": _ADVICE}.get(rule.kind, _TEXT)
            share = _RULE_LINES // len(shown)
            wrapped = textwrap.wrap(
                cite(rule), self._columns, subsequent_indent="  ", max_lines=share, placeholder="…"
            )
            lines += [(text, colour) for text in wrapped]
        if len(record.fired) > _RULE_LINES:
            lines[-1] = (f"and {len(record.fired) - _RULE_LINES + 1} more rules", _DIM)
        return lines or [("no rule fired", _DIM)]

    def _add(self, caption: list[Line], border: str | None) -> None:
        scene = self._scene()
        height = scene.height + _CAPTION_LINES * _LINE_HEIGHT + 2 * _MARGIN
        frame = Image.new("RGB", self._frames[0].size if self._frames else (_WIDTH, height), _BACKGROUND)
        frame.paste(scene, ((_WIDTH - scene.width) // 2, 0))
        draw = ImageDraw.Draw(frame)
        if border is not None:
            draw.rectangle((0, 0, _WIDTH - 1, scene.height - 1), outline=border, width=_BORDER)
        for row, (text, colour) in enumerate([(self._title, _DIM), *caption]):
            fitted = text if len(text) <= self._columns else text[: self._columns - 1] + "…"
            draw.text((_MARGIN, scene.height + _MARGIN + row * _LINE_HEIGHT), fitted, colour, self._font)
        self._frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))

    def _scene(self) -> Image.Image:
        try:
            image: object = self._env.render()
            if not isinstance(image, np.ndarray):
                raise TypeError(f"it returned {type(image).__name__}, not an RGB array")
            scene = Image.fromarray(image.astype(np.uint8)).convert("RGB")
        except Exception as error:
            raise UserError(f"the environment's render() gave no image: {describe(error)}") from error
        scale = min(_WIDTH / scene.width, _SCENE_HEIGHT / scene.height)
        if scale >= 1:
            # Whole multiples keep an Atari ball square.
            return scene.resize(
                (scene.width * int(scale), scene.height * int(scale)), Image.Resampling.NEAREST
            )
        size = (max(1, round(scene.width * scale)), max(1, round(scene.height * scale)))
        return scene.resize(size, Image.Resampling.BILINEAR)


def _event(record: TraceStep) -> Line:
    if record.violation:
        cause = "a dead end, so the fallback acts" if record.dead_end else "the rules forbid this action"
        return f"VIOLATION  {cause}", _VIOLATION
    if record.intervention:
        assert record.proposed is not None
        if record.intervention == "shield":
            return f"SHIELD  blocked the agent's {record.proposed.name}", _SHIELD
        return f"ADVICE  replaced the agent's {record.proposed.name}", _ADVICE
    if record.follows is not None:
        return "as advised" if record.follows else "against the advice", _DIM
    return "", _DIM
