"""Write the tables of figures in the README and the manual from docs/results.json.

python scripts/write_figures.py
python scripts/write_figures.py --record dtypes run.json 1a2b3c4 "tirk bench dtypes"

`--record` first stores a suite's `--json` output as one table's run, with its commit and command.
"""

import argparse
import json
import re
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from tir_kernels.cli.shapes import ODD_SHAPE
from tir_kernels.tables import markdown

ROOT = Path(__file__).parents[1]
RESULTS, VERSION = ROOT / "docs" / "results.json", 1
PAGES = ("README.md", "docs/performance.md", "docs/contractions.md")
BLOCK = re.compile(r"(<!-- figures: (\S+) -->\n).*?(<!-- end of figures -->)", re.DOTALL)

Row = Run = dict[str, Any]

RATIOS = {"ratio": ("vs_baseline", "{:.3f}"), "spaced": ("vs_baseline_spaced", "{:.3f}")}
COARSE = {heading: (key, "{:.2f}") for heading, (key, _) in RATIOS.items()}
RATES = {"TOP/s": ("tflops", "{:,.0f}"), "the baseline's": ("baseline_tflops", "{:,.0f}")}
MS, US = {"ms": ("milliseconds", "{:.4g}")}, {"µs": ("microseconds", "{:,.1f}")}
BASELINE, ERROR = {"baseline": ("baseline", "{}")}, {"error": ("relative_error", "{:.1e}")}
SUMMARY = {
    "geometric mean": ("mean", "{:.2f}"),
    "least": ("least", "{:.2f}"),
    "mean, spaced": ("mean_spaced", "{:.2f}"),
    "least, spaced": ("least_spaced", "{:.2f}"),
}
# For each table: heading -> a line's key, and its format.
COLUMNS: dict[str, dict[str, tuple[str, str]]] = {
    "dtypes": RATES | {heading: (key, "{:.4g}") for heading, (key, _) in RATIOS.items()} | ERROR,
    "drawn": SUMMARY,
    "drawn-wide": SUMMARY,
    "drawn-many": SUMMARY,
    "shapes": MS | RATIOS,
    "ladder": MS
    | {"TFLOP/s": ("tflops", "{:.1f}")}
    | RATIOS
    | {"registers": ("registers", "{}")}
    | {"tensor pipe": ("tensor_pipe", "{:.0f}%"), "DRAM": ("dram", "{:.0f}%")},
    "grouped": {"rows x N x K": ("size", "{}")} | MS | BASELINE | RATIOS,
    "grouped-forms": {"M x N x K": ("size", "{}")} | MS | RATES,
    "tropical": MS
    | {"10¹² steps/s": ("terasteps", "{:.1f}"), "TB/s": ("terabytes", "{:.1f}")}
    | {heading: (key, "{:.1f}") for heading, (key, _) in RATIOS.items()},
    "quantized": US | COARSE | ERROR | {"the baseline's error": ("baseline_error", "{:.1e}")},
    "gated-mlp": {"torch, µs": ("baseline_microseconds", "{:,.0f}")} | RATIOS,
    "programs": US | BASELINE | COARSE,
    "relax": {
        "our pipeline": ("relax microseconds", "{:,.1f}"),
        "our fastest standalone kernels": ("standalone microseconds", "{:,.1f}"),
        "eager torch": ("torch microseconds", "{:,.1f}"),
        "TVM's default, `sm_90`": ("tvm sm_90 microseconds", "{:,.0f}"),
        "TVM's default, `sm_90a`": ("tvm sm_90a microseconds", "{:,.0f}"),
    },
    "instructions": {"latency": ("latency", "{:,.0f}"), "rate": ("rate", "{:,.0f}")},
    "calls": {"figure": ("figure", "{}")},
}


def recorded(name: str, output: Run, commit: str, command: str) -> Run:
    """Only what the table shows is kept. Of drawn shapes, that is each kind's summary."""
    if not output["ok"]:
        raise ValueError("a line of this run failed, so it can't be a table of figures")
    is_drawn = COLUMNS[name] is SUMMARY
    lines = output["summary"] if is_drawn else output.get("lines") or output["rungs"]
    card = (output.get("machine") or lines[0]["machine"]).partition(" (")[0]
    keys = ["name", *(key for key, _ in COLUMNS[name].values())]
    kept = [{key: short(line[key]) for key in keys if line.get(key) is not None} for line in lines]
    return {"command": command, "card": card, "commit": commit, "lines": kept}


def short(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value


def table(name: str, run: Run) -> str:
    lines = run["lines"]
    body = by_shape(lines) if name == "shapes" else markdown("line", lines, COLUMNS[name])
    command = f"`{run['command']}`, on" if run["command"] else "On"
    return f"{command} an {run['card']}, at commit {run['commit']}:\n\n{body}"


def by_shape(lines: list[Row]) -> str:
    """A row for each shape, and a column for each type, layout and ratio."""
    rows: dict[str, Row] = defaultdict(dict)
    headings: dict[str, None] = {}
    for line in lines:
        group, _, shape = line["name"].rpartition(" ")
        if "milliseconds" in line:
            rows[shape].setdefault("µs", line["milliseconds"] * 1e3)
        for heading, key in ((group, "vs_baseline"), (f"{group}, spaced", "vs_baseline_spaced")):
            if key in line:
                rows[shape][heading], headings[heading] = line[key], None
    odd = {ODD_SHAPE: rows.pop(ODD_SHAPE)} if ODD_SHAPE in rows else {}
    means = {each: geometric_mean(row[each] for row in rows.values()) for each in headings}
    rows = rows | {"**geometric mean**": means} | odd
    columns = {"µs, first column": ("µs", "{:,.1f}")} | {x: (x, "{:.3f}") for x in headings}
    return markdown("shape", [{"name": shape, **row} for shape, row in rows.items()], columns)


def headline(runs: dict[str, Run]) -> str:
    def line(run: str, name: str) -> Row:
        return next(each for each in runs[run]["lines"] if each["name"] == name)

    def ratio(run: str, name: str) -> str:
        return f"{line(run, name)['vs_baseline']:.2f}x"

    def ratios(run: str, prefix: str = "") -> list[float]:
        lines = (each for each in runs[run]["lines"] if not each["name"].endswith(ODD_SHAPE))
        return [each["vs_baseline"] for each in lines if each["name"].startswith(prefix)]

    def span(values: list[float]) -> str:
        return f"{min(values):.2f}x to {max(values):.2f}x"

    kinds = [each for each in runs["drawn"]["lines"] if each["name"].startswith("bf16 ")]
    mean = min(geometric_mean(each[key] for each in kinds) for key in ("mean", "mean_spaced"))
    worst = min(each[key] for each in kinds for key in ("least", "least_spaced") if key in each)
    listed, tokens = ratios("shapes"), line("relax", "4096")
    rows = [
        (
            "drawn",
            "bf16 on 64 drawn shapes",
            f"{mean:.2f}x cuBLAS as the lower of two means, and {worst:.2f}x at worst",
        ),
        (
            "shapes",
            "fp16 and bf16 on 16 shapes that models have",
            f"{geometric_mean(listed):.3f}x cuBLAS back to back, and {min(listed):.2f}x at worst",
        ),
        (
            "dtypes",
            "bf16, tf32 and true fp32 at 8192³",
            "{}, {} and {} cuBLAS".format(*(ratio("dtypes", x) for x in ("bf16", "tf32", "fp32"))),
        ),
        ("dtypes", "int8 at 8192³", f"{ratio('dtypes', 'int8-nt')} `torch._int_mm`"),
        ("ladder", "the `mma` schedule at 8192³", f"{ratio('ladder', 'mma')} cuBLAS"),
        (
            "grouped",
            "mixture-of-experts layers, in one launch",
            f"{geometric_mean(ratios('grouped')):.2f}x the faster of torch's two ways",
        ),
        (
            "programs",
            "einsums and convolutions from their own loops",
            f"{span(ratios('programs', 'einsum'))} `torch.einsum`,"
            f" and {span(ratios('programs', 'conv'))} cuDNN",
        ),
        (
            "relax",
            "a gated MLP compiled by Relax, at 4,096 tokens",
            f"{tokens['torch microseconds'] / tokens['relax microseconds']:.2f}x eager torch",
        ),
        (
            "quantized",
            "int4 weights of 8192², at M = 16 and 2,048",
            " and ".join(ratio("quantized", f"int4-{m}x8192x8192") for m in (16, 2048))
            + " bf16 cuBLAS",
        ),
        (
            "tropical",
            "max-plus in float32 at 4096³",
            f"{line('tropical', 'fp32-plain')['terasteps']:.1f} · 10¹² steps a second",
        ),
    ]
    shown = (
        f"| {work} | {result} | {runs[run]['card'].split()[1]}, {runs[run]['commit']} |"
        for run, work, result in rows
    )
    return "\n".join(["| work | result | card, commit |", "| --- | --- | --- |", *shown])


def written(page: str, runs: dict[str, Run]) -> str:
    def block(found: re.Match[str]) -> str:
        start, name, end = found.groups()
        return f"{start}{headline(runs) if name == 'headline' else table(name, runs[name])}\n{end}"

    return BLOCK.sub(block, page)


def stored_runs() -> dict[str, Run]:
    results = json.loads(RESULTS.read_text(encoding="utf-8"))
    if results["version"] != VERSION:
        raise ValueError(f"{RESULTS} has version {results['version']}, and this reads {VERSION}")
    return results["runs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--record", nargs=4, metavar=("TABLE", "RUN.json", "COMMIT", "COMMAND"))
    record, runs = parser.parse_args().record, stored_runs()
    if record:
        name, path, *about = record
        if name not in COLUMNS:
            parser.error(f"the tables are {', '.join(COLUMNS)}")
        runs[name] = recorded(name, json.loads(Path(path).read_bytes()), *about)
    # Nothing is saved until every page can be written.
    texts = {ROOT / x: written((ROOT / x).read_text(encoding="utf-8"), runs) for x in PAGES}
    results = {"version": VERSION, "runs": runs}
    texts[RESULTS] = json.dumps(results, indent=1, ensure_ascii=False) + "\n"
    for file, text in texts.items():
        file.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
