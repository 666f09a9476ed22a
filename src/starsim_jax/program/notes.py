"""What lowering has to say: approximations, cautions, and the reasons that a model needs agents."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Note:
    text: str
    is_approximation: bool = False
    precedes_solver: bool = False


@dataclass
class Remarks:
    notes: list[Note] = field(default_factory=list)
    needs_agents: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def caution(self, text: str) -> None:
        self._add(Note(text))

    def approximate(self, text: str, needs_agents: str | None = None) -> None:
        """Record an approximation. One with a reason in `needs_agents` is made only if a solver is named."""
        self._add(Note(text, is_approximation=True, precedes_solver=needs_agents is not None))
        if needs_agents and needs_agents not in self.needs_agents:
            self.needs_agents.append(needs_agents)

    def _add(self, note: Note) -> None:
        if note not in self.notes:
            self.notes.append(note)
