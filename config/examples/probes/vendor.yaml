# detmon probe config/examples/probes/vendor.yaml
#
# texts.csv has the columns id, text, label (ai or human) and language. Take the URL, the header and the body
# from your vendor's manual. Every probe pays for one call a text, and for each retry.
version: 1
texts:
  path: texts.csv
slices: [language]
detectors:
  vendor:
    http:
      url: https://detector.example.com/v2/predict
      headers:
        x-api-key: "{env:DETECTOR_API_KEY}"
      body: '{"document": "{text}"}'
      reply: {preset: gptzero}      # or the path to the score: {score: result.ai_probability}
      calls_per_minute: 30
      max_calls: 500
    above: 0.5
    min_characters: 250
alerts:
  rules:
    - {metric: auc, below: 0.9}
    - {metric: fpr, above: 0.01}
publish:
  expected_every: 24h
