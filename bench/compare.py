"""Runs each workload in Oarlock, in its peer and at its limit, in turns on the same cores."""

import exchange_rows
import logistic_rows
import recommender_rows
import training_rows
from driver import Rows, make_parser, run_rows
from programs import FBGEMM

ROWS: Rows = {
    **training_rows.ROWS,
    **recommender_rows.ROWS,
    **logistic_rows.ROWS,
    **exchange_rows.ROWS,
}
PEERS = ("torch", FBGEMM, "tensorflow-cpu", "vowpalwabbit")

if __name__ == "__main__":
    run_rows(ROWS, make_parser(__doc__, list(ROWS)).parse_args(), PEERS)
