# detmon probe config/examples/probes/baselines.yaml
#
# Needs the `models` extra, and downloads 1.1 GB of models the first time. texts.csv has the columns id, text
# and label (ai or human). These are yardsticks for a vendor, unfit for judging a person.
version: 1
texts:
  path: texts.csv
output: baselines-out
detectors:
  perplexity:
    perplexity: {model: distilbert/distilgpt2}
  fast-detectgpt:
    fast_detectgpt: {model: distilbert/distilgpt2}
  detectgpt:
    detectgpt: {model: distilbert/distilgpt2, mask_model: google-t5/t5-small}
  watermark:
    watermark: {model: distilbert/distilgpt2}
  roberta:
    classifier: {model: openai-community/roberta-base-openai-detector, ai_label: Fake}
