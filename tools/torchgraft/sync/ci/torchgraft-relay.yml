# Tests each change that PyTorch's CI relay sends here, and reports the counts back.
# The tests are a stranger's code: give the `test` job no secret, and a machine that is wiped after it.
# Add a step before `sync` that builds torch at $COMMIT, and your backend against it.
name: torchgraft relay
on:
  repository_dispatch:
    types: [pull_request, push]
permissions:
  contents: read
env:
  COMMIT: ${{ github.event.client_payload.payload.pull_request.head.sha || github.event.client_payload.payload.after }}
jobs:
  test:
    if: github.event.client_payload.payload.action != 'closed'
    runs-on: self-hosted
    timeout-minutes: 360
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Run one shard
        env:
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
  report:
    needs: test
    if: ${{ !cancelled() && needs.test.result != 'skipped' }}
    runs-on: self-hosted
    permissions:
      id-token: write # the relay takes reports from level L2 up
    steps:
      - uses: pytorch/test-infra/.github/actions/cross-repo-ci-relay-callback@main
        with:
          status: in_progress
      - name: Remove the shards of an earlier job
        run: rm -rf shards
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          merge-multiple: true
          path: shards
      - name: Write the summary
        run: torchgraft report shards --format markdown >> "$GITHUB_STEP_SUMMARY" || [ $? = 1 ]
      - name: Count the tests
        id: counts
        run: |
          counts=$(torchgraft report shards --format relay) && status=0 || status=$?
          echo "json=$counts" >> "$GITHUB_OUTPUT"
          exit "$status"
      - uses: pytorch/test-infra/.github/actions/cross-repo-ci-relay-callback@main
        if: always()
        with:
          status: completed
          conclusion: ${{ job.status }}
          test-results: ${{ steps.counts.outputs.json }}
