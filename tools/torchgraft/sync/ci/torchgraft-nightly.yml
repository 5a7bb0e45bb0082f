# Runs PyTorch's tests on your cards each night, and judges them against the night before.
# The machines need `torchgraft` on their PATH, and your torch where torchgraft.toml says.
name: torchgraft nightly
on:
  schedule:
    - cron: "17 18 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: torchgraft-nightly
jobs:
  test:
    runs-on: self-hosted
    timeout-minutes: 720
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - name: Run one shard
        env:
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # Status 1 is for failed tests, which the report judges.
        run: torchgraft sync --device-only --shard "$SHARD" || [ $? = 1 ]
      - name: Collect its results
        if: ${{ !cancelled() }}
        run: mkdir -p shards && cp build/*/results-shard-* shards
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shards
  report:
    needs: test
    if: ${{ !cancelled() }}
    runs-on: self-hosted # triage needs a card
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - uses: actions/cache/restore@v4
        with:
          path: build/*/history.sqlite
          key: torchgraft-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: torchgraft-history-
      - name: Join the shards, triage and judge
        run: torchgraft sync --join shards
      - name: Write the summary
        if: ${{ !cancelled() }}
        run: torchgraft report --format markdown >> "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: build/*/history.sqlite
          key: torchgraft-history-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          path: |
            build/*/report.html
            build/*/results.json
            build/*/triage
