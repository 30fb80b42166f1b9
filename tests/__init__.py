import os
from pathlib import Path

# External data sets that some tests, the benchmarks and the fuzzers read.
DATA_DIRECTORY = Path(os.environ.get("FOLDLINE_DATA") or Path(__file__).parents[2] / "shared" / "data")
