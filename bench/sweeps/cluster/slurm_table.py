"""A spec's [slurm] table. Its text is either of a form that means nothing to a shell, or is quoted."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field, StrictBool

from bench.sweeps.validation import OneOrMore, TomlTable, Whole, between, matching, must_be

_Name = Annotated[str, matching(r"\w[\w.,@+-]*"), must_be("a name made of letters, digits and . , _ @ + -")]
_Line = Annotated[str, matching(r"[^\x00-\x1f\x7f]*"), must_be("text on one line")]
_Memory = Annotated[str, matching(r"[1-9]\d* ?[MGT](i?B)?"), must_be('an amount such as "8GB"')]
_Time = Annotated[str, matching(r"(\d+-)?\d+(:\d\d){0,2}"), must_be('a time in quotes, such as "08:00:00"')]
_Features = Annotated[str, matching(r"[\w.,&|*()\[\]+-]+"), must_be('features such as "a100|h100"')]
_Interface = Annotated[str, matching(r"\w[\w.-]*"), must_be('a network interface such as "ib0"')]
_Variable = Annotated[str, matching(r"[A-Za-z_]\w*"), must_be("a variable's name")]


class SlurmTable(TomlTable, title="slurm"):
    """What each job asks for. A job runs one worker, so `gpu` (true, or a type) asks for one GPU."""

    jobs: Annotated[Whole, between(1, 1024)] = 4
    cores: Annotated[Whole, between(1, 1024)] = 1
    memory: _Memory = "4GB"
    walltime: _Time = "04:00:00"
    gpu: Annotated[StrictBool | _Name, must_be('true, or a type such as "h100"')] = False
    partition: _Name | None = None
    account: _Name | None = None
    qos: _Name | None = None
    reservation: _Name | None = None
    constraint: _Features | None = None
    interface: _Interface | None = None
    python: _Line | None = None
    modules: Annotated[OneOrMore[_Line], must_be("a module's name in quotes, or a list of such")] = Field([])
    environment: dict[_Variable, _Line] = Field({})
