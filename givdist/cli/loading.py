"""Opening a command's model, and its table as the model's own was read."""

from typing import Any, NamedTuple


class Loaded(NamedTuple):
    model: Any
    data: Any

    def told(self, *lines: str) -> str:
        """The command's output, after a line on any flags that the model supplied."""
        recalled = "" if self.data is None else self.data.encoding.get("recalled", "")
        return "\n".join(line for line in (recalled, *lines) if line)


def load(model: str, source: str | None, table: dict[str, Any]) -> Loaded:
    from givdist.models import load_model

    fitted = load_model(model)
    return Loaded(fitted, None if source is None else fitted.read(source, **table))
