"""Summaries of a batch. Failed members are counted, never dropped."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bench import rows as schema

_NUMBER = r"-?(\d[\d.]*(e[-+]?\d+)?|\binf\b|\bnan\b)"


def spread(rows: pd.DataFrame, figures: Iterable[str]) -> pd.DataFrame:
    """For each figure: its median, quartiles and extremes, the member with the largest, and how many lack it."""
    varying = schema.inputs(rows)[:4]
    lines = []
    for name in figures:
        column = rows[name].to_numpy()
        if np.isnan(column).all():
            continue
        worst = rows.iloc[int(np.nanargmax(column))]
        where = ", ".join(f"{key}={worst[key]:.4g}" for key in varying)
        quantiles = np.nanquantile(column, [0, 0.25, 0.5, 0.75, 1], method="nearest")
        quantiles[2] = np.nanmedian(column)
        lines.append((name, *quantiles.tolist(), where, int(np.isnan(column).sum())))
    columns = ["figure", "least", "25 %", "median", "75 %", "largest", "largest at", "missing"]
    return pd.DataFrame(lines, columns=columns)


def by_law(rows: pd.DataFrame) -> pd.DataFrame:
    """For each law: its members, how many are ok, and the median and the longest settling time of those."""
    ok = rows["status"] == "ok"
    laws = rows[["law"]].assign(ok=ok, settling=rows["settling_time"].where(ok)).groupby("law", sort=False)
    columns = {
        "members": ("ok", "size"),
        "ok": ("ok", "sum"),
        "median settling_time": ("settling", "median"),
        "longest": ("settling", "max"),
    }
    return laws.agg(**columns).reset_index()


def failures(rows: pd.DataFrame, remarks: bool = False) -> pd.DataFrame:
    """The failures by kind, commonest first: `members`, `status` and the first such member's `reason`.

    Reasons that differ only in their numbers are of one kind. Given several such tallies, it merges them.
    With `remarks`, members that are ok and have a reason are tallied too.
    """
    where = rows["reason"] != "" if remarks else rows["status"] != "ok"
    failed = rows.loc[where, ["status", "reason"]].astype(str)
    failed["members"] = rows.loc[where, "members"].to_numpy() if "members" in rows else 1
    kind = failed["reason"].str.replace(_NUMBER, "#", regex=True).rename("kind")
    counted = failed.groupby([failed["status"], kind]).agg(members=("members", "sum"), reason=("reason", "first"))
    return counted.reset_index().sort_values("members", ascending=False)[["members", "status", "reason"]]
