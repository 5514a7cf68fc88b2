# The coverage classifier: a head on LaBSE's features, from sentences labelled complete or partial.
#   xf2t run jobs/coverage.yaml data=COVERAGE out=runs/coverage
# Another job then uses it with score.coverage.saved=runs/coverage/model.
task: coverage
prepare:
  bad_rows: skip  # The published labels include Urdu.
