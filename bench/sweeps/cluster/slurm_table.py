"""A spec's [slurm] table. Its text is either of a form that means nothing to a shell, or is quoted."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from bench.sweeps import checks

_NAME = (r"\w[\w.,@+-]*", "a name made of letters, digits and . , _ @ + -")
_LINE = (r"[^\x00-\x1f\x7f]*", "text on one line")
_FORMS = {
    "memory": (r"[1-9]\d* ?[MGT](i?B)?", 'an amount such as "8GB"'),
    "walltime": (r"(\d+-)?\d+(:\d\d){0,2}", 'a time in quotes, such as "08:00:00"'),
    "partition": _NAME,
    "account": _NAME,
    "qos": _NAME,
    "reservation": _NAME,
    "constraint": (r"[\w.,&|*()\[\]+-]+", 'features such as "a100|h100"'),
    "interface": (r"\w[\w.-]*", 'a network interface such as "ib0"'),
    "python": _LINE,
}


@dataclass(frozen=True)
class SlurmTable:
    """What each job asks for. A job runs one worker, so `gpu` (true, or a type) asks for one GPU."""

    jobs: int = 4
    cores: int = 1
    memory: str = "4GB"
    walltime: str = "04:00:00"
    gpu: bool | str = False
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    constraint: str | None = None
    interface: str | None = None
    python: str | None = None
    modules: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, given: Any) -> SlurmTable:
        table = checks.table("slurm", given, [entry.name for entry in fields(cls)])
        return cls(**{name: _checked(name, value) for name, value in table.items()})


def _checked(name: str, value: Any) -> Any:
    key = f"slurm.{name}"
    if name in ("jobs", "cores"):
        return checks.count(key, value, 1, 1024)
    if name == "gpu":
        return value if isinstance(value, bool) else checks.text(key, value, _NAME[0], 'true, or a type such as "h100"')
    if name == "modules":
        return tuple(checks.text(key, item, *_LINE) for item in checks.listed(key, value))
    if name == "environment":
        return {
            checks.text(f"a name in {key}", variable, r"[A-Za-z_]\w*", "a variable's name"): checks.text(
                f"{key}.{variable}", text, *_LINE
            )
            for variable, text in checks.table(key, value).items()
        }
    return checks.text(key, value, *_FORMS[name])
