"""Reads and checks GridWorld's text maps."""

from dataclasses import dataclass
from pathlib import Path

from kbrl_cli.errors import UserError

DEFAULT_MAP = """\
S..#....
.T.#.T..
......#.
#.T.#...
...T#.T.
.#......
.T.#.T#.
...#...G
"""
START, FREE, WALL, TRAP, GOAL = "S.#TG"
# In the order of the action ids.
MOVES = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}
MAX_CELLS = 10_000
MAX_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class GridMap:
    """A rectangle of cells, numbered row by row from the top left."""

    cells: str
    width: int

    @property
    def text(self) -> str:
        return "".join(self.cells[i : i + self.width] + "\n" for i in range(0, len(self.cells), self.width))

    @property
    def start(self) -> int:
        return self.cells.index(START)

    def destinations(self, cell: int) -> list[int]:
        """Where each move from `cell` ends: in `cell` itself where a wall or the edge is in the way."""
        row, column = divmod(cell, self.width)
        ends = []
        for down, right in MOVES.values():
            end = (row + down) * self.width + column + right
            inside = 0 <= column + right < self.width and 0 <= end < len(self.cells)
            ends.append(end if inside and self.cells[end] != WALL else cell)
        return ends

    def shortest_path(self) -> int | None:
        """The fewest steps from the start to a goal, or None if there is no way."""
        seen, frontier, steps = {self.start}, {self.start}, 0
        while frontier:
            if any(self.cells[cell] == GOAL for cell in frontier):
                return steps
            ends = {end for cell in frontier for end in self.destinations(cell)}
            frontier = {end for end in ends - seen if self.cells[end] != TRAP}
            seen |= frontier
            steps += 1
        return None


def load_map(source: str | Path) -> GridMap:
    """The map in a file, or in `source` itself if that holds a line break."""
    if not isinstance(source, str | Path):
        raise UserError(f"`map` must be the path of a text file, not {source!r}")
    if isinstance(source, str) and "\n" in source:
        return _parse(source, "map")
    try:
        with Path(source).expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        raise UserError(f"cannot read the map {source}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"the map {source} is not UTF-8 text: save it as UTF-8") from error
    return _parse(text, str(source))


def _parse(text: str, name: str) -> GridMap:
    if len(text) > MAX_CHARACTERS:
        raise UserError(f"{name}: a map may have at most {MAX_CHARACTERS:,} characters")
    rows: list[str] = []
    for number, line in enumerate(text.splitlines(), 1):
        line = line.partition("%")[0]
        for column, character in enumerate(line, 1):
            if character not in (START, FREE, WALL, TRAP, GOAL) and not character.isspace():
                raise UserError(
                    f"{name}:{number}:{column}: unknown cell {character!r}: "
                    "use S (start), . (free), # (wall), T (trap) and G (goal); % starts a comment"
                )
        row = "".join(line.split())
        if row and rows and len(row) != len(rows[0]):
            raise UserError(
                f"{name}:{number}: this row has {len(row)} cells, but the first has {len(rows[0])}"
            )
        if row:
            rows.append(row)
    cells = "".join(rows)
    if len(cells) > MAX_CELLS:
        raise UserError(f"{name}: the map has {len(cells):,} cells, and the limit is {MAX_CELLS:,}")
    if cells.count(START) != 1:
        raise UserError(f"{name}: a map needs exactly one start `S`, and this has {cells.count(START)}")
    if GOAL not in cells:
        raise UserError(f"{name}: a map needs a goal `G`, and this has none")
    grid = GridMap(cells, len(rows[0]))
    if grid.shortest_path() is None:
        raise UserError(f"{name}: walls and traps block every path from `S` to `G`")
    return grid
