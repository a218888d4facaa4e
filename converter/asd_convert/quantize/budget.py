"""How much error the precision search accepts, and how much INT8 it gives up to lower it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """Error is lowered towards `aim` while `share` of the multiply-adds stay in INT8, and to `limit` at any cost."""

    aim: float
    share: float
    limit: float
