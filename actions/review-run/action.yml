name: torchgraft review --run
description: Runs the tests that a pull request touches, and saves the findings. Give its job no permission and no secret.
inputs:
  source:
    description: Where to fetch the base branch's release from.
    default: https://github.com/pytorch/pytorch.git
  lang:
    description: en or zh.
    default: en
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.11"
    # Ubuntu 24.04 lets no unprivileged program use a user namespace, which the sandbox needs.
    - shell: bash
      run: |
        if ! command -v bwrap > /dev/null; then
          sudo apt-get update -qq
          sudo apt-get install -y -qq bubblewrap
        fi
        if [ "$RUNNER_ENVIRONMENT" = github-hosted ]; then
          sudo sysctl -q -e -w kernel.apparmor_restrict_unprivileged_userns=0
        fi
    - shell: bash
      working-directory: ${{ runner.temp }}
      env:
        PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        SOURCE: ${{ inputs.source }}
        FINDINGS_LANG: ${{ inputs.lang }}
      run: |
        python -m venv torchgraft-venv
        torchgraft-venv/bin/pip install --quiet "$GITHUB_ACTION_PATH/../.."
        torchgraft-venv/bin/torchgraft review --pr "$PULL_REQUEST" --run --format json \
          --source "$SOURCE" --fail-on never --lang "$FINDINGS_LANG" > review.json
    - uses: actions/upload-artifact@v4
      with:
        name: torchgraft-review
        path: ${{ runner.temp }}/review.json
