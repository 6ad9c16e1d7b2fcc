"""`tirk schedules`."""

from __future__ import annotations

import textwrap

from .reporting import AsJson, print_json


def list_schedules(as_json: AsJson = False) -> None:
    """List the recipes and their knobs."""
    from schedules.recipes import RECIPES

    if as_json:
        print_json(
            [
                {
                    "name": name,
                    "summary": recipe.summary,
                    "knobs": recipe.knobs,
                    "rung": rung,
                }
                for rung, (name, recipe) in enumerate(RECIPES.items(), 1)
            ]
        )
        return
    width = max(map(len, RECIPES))
    print("The ladder, lowest rung first. Each shows the knobs that differ from the rung below.\n")
    below: dict[str, str] = {}
    for name, recipe in RECIPES.items():
        knobs = recipe.knobs
        is_step = knobs.keys() == below.keys()
        shown = [f"{k}={v}" for k, v in knobs.items() if not is_step or below[k] != v]
        lines = [recipe.summary, *textwrap.wrap(" ".join(shown), 76 - width)]
        print(f"  {name:<{width}}  " + f"\n{'':{width + 6}}".join(lines))
        below = knobs
    print("\nSet knobs after a colon: --schedule wgmma:stages=3,tile=128x256x64")
