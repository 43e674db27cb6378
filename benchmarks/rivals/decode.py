"""The floor: decode the standard job's Parquet files, and do nothing with them."""

import sys

import pyarrow.dataset

if __name__ == "__main__":
    for side in ("scores", "labels"):
        print(
            side,
            sum(batch.num_rows for batch in pyarrow.dataset.dataset(f"{sys.argv[1]}/{side}").to_batches()),
        )
