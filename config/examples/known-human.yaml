# yaml-language-server: $schema=../detmon.schema.json
#
# The cheapest honest FPR: score texts that were written before language models were at hand, such as your
# own essays from 2019. Every one is human, so every flag is false, and nobody has to label anything.
#
# old-texts.csv has the columns id, detector, score, language and origin, which is "archive" in every row.
# 381 texts with no flag bound the FPR below 1%. Recall and AUC stay null, as there are no positives.
# Old texts may be in the detector's training data, and today's writers differ, so read it as a best case.
version: 1
scores:
  path: old-texts.csv
labels:
  columns: {label: origin}      # no path: the label is a column of the scores
  negative: [archive]
detectors:
  "*": {above: 0.5}
slices: [language]              # each group's FPR against the rest is in fpr_ratio
windows: {sizes: [all]}
alerts:
  rules:
    - {metric: fpr, above: 0.01}
