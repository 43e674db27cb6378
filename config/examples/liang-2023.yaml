# yaml-language-server: $schema=../detmon.schema.json
#
# Seven detectors on essays by native and non-native writers of English, from Liang, Yuksekgonul, Mao, Wu
# and Zou, "GPT detectors are biased against non-native English writers", Patterns, 2023.
# Save the table of Simon Couch's R package (github.com/simonpcouch/detectors) beside this file as
# detectors.csv. Over the seven, 390 of 637 verdicts on non-native essays are false flags: 61.22%.
version: 1
scores:
  path: detectors.csv
  columns: {score: .pred_AI}    # no id: `document_id` repeats, so every row counts
labels:
  columns: {label: kind}        # no path: the label is a column of the scores
  positive: [AI]
  negative: [Human]
detectors:
  "*": {above: 0.5}             # nineteen scores are exactly 0.5, so at_least would give 61.85%
slices: [native, model]
windows: {sizes: [all]}         # the table has no times
