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
# A new commit of a pull request, or its closing, stops its run. Of pushes, only the newest waits.
concurrency:
  group: torchgraft-relay-${{ github.event.client_payload.payload.pull_request.number || github.event.client_payload.payload.ref }}
  cancel-in-progress: ${{ github.event.action == 'pull_request' }}
jobs:
  start:
    if: >-
      (github.event.action == 'pull_request' && github.event.client_payload.payload.action != 'closed') ||
      (github.event.client_payload.payload.ref == 'refs/heads/main' && !github.event.client_payload.payload.deleted)
    runs-on: ubuntu-latest
    permissions:
      id-token: write # the relay takes reports from level L2 up
    outputs:
      attempt: ${{ steps.announce.outcome == 'success' && github.run_attempt || '' }}
    steps:
      - uses: pytorch/test-infra/.github/actions/cross-repo-ci-relay-callback@main
        id: announce
        continue-on-error: true
        with:
          job-name: tests
          status: in_progress
  test:
    needs: start
    runs-on: self-hosted
    timeout-minutes: 330 # the relay gives a run up after six hours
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
        # Failed tests must fail this job: to run a check again, the relay runs only the failed jobs.
        run: torchgraft sync --commit "$COMMIT" --device-only --shard "$SHARD"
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
    needs: [start, test]
    # Also after a cancellation, or the check would stay in progress.
    if: ${{ always() && needs.start.result == 'success' }}
    runs-on: self-hosted
    permissions:
      id-token: write
    steps:
      # Each attempt must be announced before it ends, and `start` does not run again with failed jobs.
      - uses: pytorch/test-infra/.github/actions/cross-repo-ci-relay-callback@main
        if: needs.start.outputs.attempt != github.run_attempt
        with:
          job-name: tests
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
          job-name: tests
          status: completed
          conclusion: ${{ needs.test.result == 'cancelled' && 'cancelled' || job.status }}
          test-results: ${{ steps.counts.outputs.json }}
