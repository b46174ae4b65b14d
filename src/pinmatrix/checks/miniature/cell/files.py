"""The files through which the oracle, the engines and the agent hand one miniature to each other."""

from dataclasses import dataclass
from pathlib import Path

ORACLE_MODULE = "pinmatrix.checks.miniature.cell.oracle"
DESCRIPTION = "miniature.json"


@dataclass(frozen=True)
class Run:
    """One miniature's folder. Its files are listed in the order in which they appear."""

    folder: Path

    @property
    def model(self) -> Path:
        """A link, if the model was made ahead."""
        return self.folder / "model"

    @property
    def config(self) -> Path:
        return self.model / "config.json"

    @property
    def description(self) -> Path:
        """The oracle writes it last, also when it could not make the model."""
        return self.model / DESCRIPTION

    @property
    def log(self) -> Path:
        return self.folder / "engine.log"

    @property
    def started(self) -> Path:
        """Empty. The engine is up."""
        return self.folder / "started"

    @property
    def answers(self) -> Path:
        return self.folder / "engine.npz"

    @property
    def report(self) -> Path:
        """What the engine says of itself, or why it would not serve."""
        return self.folder / "engine.json"

    @property
    def ending(self) -> Path:
        """How the engine's process ended."""
        return self.folder / "ending.json"

    @property
    def figures(self) -> Path:
        """The oracle's scores of the answers."""
        return self.folder / "figures.json"
