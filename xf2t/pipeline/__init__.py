"""Jobs as graphs of resumable stages, with the sweeps, nightly jobs and single-stage commands around them."""
