"""The standard job in DuckDB's SQL: five metrics, without score drift.

python benchmarks/rivals/duckdb_sql.py FOLDER OUTPUT.parquet HOURS...
"""

import sys

import duckdb

LABELLED = """
CREATE TABLE labelled AS
SELECT detector, language, genre, epoch_us(scores.time) // 3600000000 AS hour, score, label
FROM read_parquet($scores) scores JOIN read_parquet($labels) labels USING (id)
"""
WINDOWS = """
WITH placed AS (
    SELECT detector, {value} AS slice_value, hour + later AS end_hour, score, label
    FROM labelled, range(1, $hours + 1) steps(later) WHERE detector = $detector
), ranked AS (
    SELECT *, rank() OVER (PARTITION BY slice_value, end_hour ORDER BY score)
        + (count(*) OVER (PARTITION BY slice_value, end_hour, score) - 1) / 2 AS place
    FROM placed
), counted AS (
    SELECT detector, slice_value, end_hour, sum(label) AS p, sum(1 - label) AS n,
        sum(place * label) AS places, count_if(label = 1 AND score > 0.5) AS tp,
        count_if(label = 0 AND score > 0.5) AS fp
    FROM ranked GROUP BY ALL
)
SELECT detector, '{name}' AS slice, slice_value, $hours AS hours, end_hour * 3600000000 AS window_end,
    (places - p * (p + 1) / 2) / nullif(p * n, 0) AS auc, tp / nullif(tp + fp, 0) AS precision,
    tp / nullif(p, 0) AS recall, fp / nullif(n, 0) AS fpr, p / (p + n) AS prevalence
FROM counted
"""


def main(folder: str, output: str, *sizes: str) -> None:
    import pandas as pd

    database = duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": f"{output}.tmp"}
    )
    database.execute(
        LABELLED, {"scores": f"{folder}/scores/*.parquet", "labels": f"{folder}/labels/*.parquet"}
    )
    parts = [
        database.execute(
            WINDOWS.format(name=name, value=value), {"hours": int(hours), "detector": detector}
        ).df()
        for (detector,) in database.execute("SELECT DISTINCT detector FROM labelled").fetchall()
        for name, value in (("all", "'all'"), ("language", "language"), ("genre", "genre"))
        for hours in sizes
    ]
    pd.concat(parts).to_parquet(output)


if __name__ == "__main__":
    main(*sys.argv[1:])
