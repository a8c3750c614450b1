"""The comparison's table, metrics and plot, from the results of each method."""

from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from curation import schema, storage
from curation.config import read_yaml


def main() -> None:
    params = read_yaml(Path("params.yaml"))
    methods = list(params["seeds"])
    results = pl.read_parquet([f"results/{method}.parquet" for method in methods])
    means = results.group_by("method", "faces", "case", maintain_order=True).agg(pl.mean("noise", "error"))

    mixes = means.filter(pl.col("case").is_in(list(params["mixes"])))
    table = mixes.pivot("method", index=["faces", "case"], values="error")
    lines = [table.columns, ["---"] * table.width]
    lines += [[faces, case, *(f"{error:.3f}" for error in errors)] for faces, case, *errors in table.rows()]
    storage.write_text("table.md", "".join(f"| {' | '.join(cells)} |\n" for cells in lines))
    overall = mixes.group_by("method", maintain_order=True).agg(pl.mean("error"))
    schema.write_json("metrics.json", {"mean_label_error": dict(overall.rows())})

    sweep = means.filter(pl.col("case").str.starts_with("level"))
    storage.write_text("sweep.csv", sweep.write_csv())
    figure = Figure((7.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for method in methods:
        points = sweep.filter(method=method)
        axes.plot(100 * points["noise"], points["error"], "o-", label=method, linewidth=3 if method == "esl" else 1.2)
    axes.set(xlabel="Images with planted noise (%)", ylabel="Label error (1 − BCubed F1)", yscale="log")
    axes.set_title(f"All kinds of noise, {params['sweep']['faces'].upper()}")
    axes.grid(alpha=0.3, which="both")
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig("sweep.png", dpi=110)


if __name__ == "__main__":
    main()
