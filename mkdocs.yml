site_name: torchgraft
# It links to README.md and the other pages, so that each link works both on the site and in a clone.
docs_dir: .site
site_dir: build/site
use_directory_urls: false  # the site can be read from a folder, with no server
theme:
  name: readthedocs
  highlightjs: false  # it would be loaded from the internet
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: README.md
  - Patches for each release:
      - docs/jobs/replace-hand-patches.md
      - docs/jobs/next-release.md
      - docs/jobs/bring-your-series.md
      - docs/jobs/another-project.md
      - docs/jobs/every-branch.md
      - docs/adapting.md
      - docs/rules.md
      - docs/patches.md
      - docs/migrating.md
      - docs/upgrading.md
      - docs/picking.md
      - docs/team.md
  - Running the suite:
      - docs/running.md
      - docs/reports.md
      - docs/expectations.md
      - docs/jobs/nightly.md
      - docs/nightly.md
      - docs/jobs/new-backend.md
      - docs/backends.md
      - docs/hardware.md
      - docs/offline.md
      - docs/simulator.md
  - The review bot:
      - docs/review.md
      - docs/checks.md
  - API suites:
      - docs/jobs/validate-an-api.md
      - docs/api-suites.md
      - docs/replay.md
  - Triage:
      - docs/jobs/customers-script.md
      - docs/triage.md
      - docs/matrix.md
      - docs/numbers.md
      - docs/limits.md
  - Look-up:
      - docs/workspace.md
      - docs/files.md
      - docs/reference.md
      - docs/python.md
      - docs/performance.md
      - docs/glossary.md
      - CHANGELOG.md
  - Changing torchgraft:
      - CONTRIBUTING.md
      - docs/architecture.md
