"""`tirk schedules`."""

from __future__ import annotations

import textwrap

from .reporting import AsJson, print_json


def list_schedules(as_json: AsJson = False) -> None:
    """List the recipes and their knobs."""
    from schedules.recipes import LADDER, RECIPES

    if as_json:
        print_json(
            [
                {
                    "name": name,
                    "summary": recipe.summary,
                    "knobs": recipe.knobs,
                    "rung": LADDER.index(name) + 1 if name in LADDER else None,
                }
                for name, recipe in RECIPES.items()
            ]
        )
        return
    width = max(map(len, RECIPES))
    others = [name for name in RECIPES if name not in LADDER]
    for title, names in (("The ladder, lowest rung first", LADDER), ("Other recipes", others)):
        if names:
            print(f"{title}:")
        for name in names:
            knobs = " ".join(f"{knob}={value}" for knob, value in RECIPES[name].knobs.items())
            lines = [*textwrap.wrap(RECIPES[name].summary, 96 - width), f"  {knobs}"]
            print(f"  {name:<{width}}  " + f"\n{'':{width + 4}}".join(lines))
        print()
    print("Set knobs after a colon: --schedule wgmma:stages=3,tile=128x256x64")
