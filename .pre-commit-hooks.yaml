- id: torchgraft-review
  name: torchgraft review
  description: Finds device mistakes and weakened tests in patches and test files.
  entry: torchgraft review
  language: python
  files: '\.(patch|diff)$|(^|/)test_[^/]*\.py$'
  require_serial: true
