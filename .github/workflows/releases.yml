# Runs .github/releases.toml when vLLM or FlashInfer has a new release.
name: releases

on:
  schedule:
    - cron: "17 5 * * *"
  workflow_dispatch:

permissions: {}

concurrency: releases

defaults:
  run:
    shell: bash

jobs:
  look:
    # Set this variable to the cells that you have runners for, such as "*-sm90-*", or "*" for all.
    if: vars.PINMATRIX_CELLS != ''
    runs-on: ubuntu-latest
    permissions:
      contents: read
    outputs:
      key: ${{ steps.cells.outputs.key }}
      seen: ${{ steps.seen.outputs.cache-hit }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install pinmatrix
        id: install
        run: python -m pip install --quiet --no-compile .
      - name: Name the cells that "latest" means today
        id: cells
        env:
          ONLY: ${{ vars.PINMATRIX_CELLS }}
        run: |
          read -ra only <<< "${ONLY//$'\n'/ }"
          pinmatrix plan .github/releases.toml "${only[@]/#/--only=}" --json | tee "$RUNNER_TEMP/cells.json"
          echo "key=pinmatrix-releases-$(sha256sum < "$RUNNER_TEMP/cells.json" | cut -c1-16)" >> "$GITHUB_OUTPUT"
      # A restore, not a look-up: GitHub drops an entry that is not used for a week.
      - uses: actions/cache/restore@v5
        id: seen
        with:
          key: ${{ steps.cells.outputs.key }}
          path: seen

  matrix:
    needs: look
    if: needs.look.outputs.seen != 'true' || github.event_name == 'workflow_dispatch'
    uses: ./.github/workflows/matrix.yml
    permissions:
      contents: read
      pages: write
      id-token: write
    with:
      pinmatrix: .
      matrix: .github/releases.toml
      only: ${{ vars.PINMATRIX_CELLS }}
      pages: true
      site-arguments: results --grid results/grid.json

  # A release that fails has been tested. One that a host fault or a missing runner held back is tried again tomorrow.
  remember:
    needs: [look, matrix]
    if: ${{ !cancelled() && needs.matrix.outputs.settled == 'true' && needs.look.outputs.seen != 'true' }}
    runs-on: ubuntu-latest
    steps:
      - run: date > seen
      - uses: actions/cache/save@v5
        with:
          key: ${{ needs.look.outputs.key }}
          path: seen
