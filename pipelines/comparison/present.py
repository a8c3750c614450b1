"""The comparison's table, metrics and calibration plot, from the results of each method."""

from pathlib import Path

import polars as pl
from matplotlib.figure import Figure

from curation import schema, storage
from curation.config import read_yaml

CASE = ["faces", "teacher", "mix"]
MIN_IMAGES = 100  # in a tenth of confidence, for its share to be drawn


def write_table(means: pl.DataFrame) -> None:
    table = means.pivot("method", index=CASE, values="error")
    lines = [table.columns, ["---"] * table.width]
    lines += [[f"{x:.3f}" if isinstance(x, float) else x or "" for x in row] for row in table.rows()]
    storage.write_text("table.md", "".join(f"| {' | '.join(cells)} |\n" for cells in lines))


def calibration(ours: pl.DataFrame) -> pl.DataFrame:
    """The mean confidence and the share that is right, in each tenth, over all seeds of `scrape`."""
    sums = ["images", "confidence", "right"]
    rows = ours.filter(mix="scrape").with_columns(tenth=list(range(10))).explode("tenth", *sums)
    tenths = rows.group_by("faces", "teacher", "tenth", maintain_order=True).agg(pl.sum(*sums))
    return tenths.filter(pl.col("images") >= MIN_IMAGES).with_columns(pl.col("confidence", "right") / pl.col("images"))


def draw(tenths: pl.DataFrame) -> None:
    figure = Figure((6.5, 4.4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between([0.4, 1], [0.3, 0.9], [0.5, 1.1], color="0.92", label="within 0.1")
    axes.plot([0.4, 1], [0.4, 1], color="0.6", linewidth=1)
    for (faces, teacher), points in tenths.group_by("faces", "teacher", maintain_order=True):
        axes.plot(points["confidence"], points["right"], "o-", label=f"{faces}, {teacher}", linewidth=1.2, markersize=4)
    axes.set(xlabel="Confidence", ylabel="Share of the images that are right", xlim=(0.4, 1.01), ylim=(0.4, 1.01))
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig("calibration.png", dpi=110)


def main() -> None:
    methods = read_yaml(Path("params.yaml"))["methods"]
    results = pl.concat([pl.read_parquet(f"results/{method}.parquet") for method in methods], how="diagonal")
    write_table(results.group_by("method", *CASE, maintain_order=True).agg(pl.mean("error")))
    ours = results.filter(method="esl")
    draw(tenths := calibration(ours))
    storage.write_text("calibration.csv", tenths.write_csv())
    sure = ours.group_by(CASE).agg(pl.sum("sure_changes", "sure_changes_wrong")).filter(pl.col("sure_changes") >= 150)
    metrics = {
        "mean_label_error": ours["error"].mean(),
        "largest_calibration_gap": (tenths["confidence"] - tenths["right"]).abs().max(),
        "most_sure_changes_wrong": (sure["sure_changes_wrong"] / sure["sure_changes"]).max(),
    }
    schema.write_json("metrics.json", metrics)


if __name__ == "__main__":
    main()
