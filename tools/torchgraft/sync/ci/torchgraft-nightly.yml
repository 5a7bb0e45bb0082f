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
  # All jobs must have the same commit of the tests, and the same durations to divide them by.
  plan:
    runs-on: self-hosted
    outputs:
      commit: ${{ steps.fetch.outputs.commit }}
      timings: ${{ steps.timings.outputs.cache-matched-key || 'none' }}
    steps:
      - uses: actions/checkout@v4
      - name: Choose the commit
        id: fetch
        run: |
          torchgraft fetch --follow --format json > fetched.json
          python3 -c 'import json; print("commit=" + (json.load(open("fetched.json"))["commit"] or ""))' >> "$GITHUB_OUTPUT"
      - uses: actions/cache/restore@v4
        id: timings
        with:
          path: |
            build/*/durations.json
            build/*/.torchgraft/idle-tests-*.json
          key: torchgraft-timings-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: torchgraft-timings-
          lookup-only: true
  test:
    needs: plan
    runs-on: self-hosted
    timeout-minutes: 720
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache/restore@v4
        with:
          path: |
            build/*/durations.json
            build/*/.torchgraft/idle-tests-*.json
          key: ${{ needs.plan.outputs.timings }}
      - name: Run one shard
        env:
          COMMIT: ${{ needs.plan.outputs.commit }}
          SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
        # Status 1 is for failed tests, which the report judges.
        run: torchgraft sync --commit "$COMMIT" --device-only --shard "$SHARD" || [ $? = 1 ]
      - name: Collect its results
        if: ${{ !cancelled() }}
        run: mkdir -p shards && cp build/*/results-shard-* shards
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: shards
          overwrite: true
  report:
    needs: [plan, test]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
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
      - uses: actions/cache/restore@v4
        with:
          path: |
            build/*/durations.json
            build/*/.torchgraft/idle-tests-*.json
          key: ${{ needs.plan.outputs.timings }}
      - name: Join the shards, triage and judge
        env:
          COMMIT: ${{ needs.plan.outputs.commit }}
        run: torchgraft sync --commit "$COMMIT" --join shards
      - name: Write the summary
        if: ${{ !cancelled() }}
        run: torchgraft report --format markdown >> "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: build/*/history.sqlite
          key: torchgraft-history-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the durations for the next night
        if: ${{ !cancelled() }}
        run: find build -maxdepth 2 -name joined-durations.json -exec sh -c 'cp "$1" "${1%/*}/durations.json"' - {} \;
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: |
            build/*/durations.json
            build/*/.torchgraft/idle-tests-*.json
          key: torchgraft-timings-${{ github.run_id }}-${{ github.run_attempt }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report
          overwrite: true
          path: |
            build/*/report.html
            build/*/results.json
            build/*/triage
