# Copy to .github/workflows/benchmarks.yml, and make `benchmarks` a required check.
# Each commit of main stores its report, and a pull request fetches that of its base.
#
# `benchmarks/run.sh FOLDER NUMBER` is yours. It measures the code in the current directory once,
# and writes FOLDER/runNUMBER.csv, with the machine's CPU in a column `cpu`.
# labgates.yaml has:
#
#   repeats:
#     kernels:
#       files: results/run{repeat}.csv
#       baseline: baseline/report.json
#       cell_by: [op]
#       metrics: {ms: {better: lower}}
name: benchmarks

on:
  pull_request:
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  benchmarks:
    runs-on: [self-hosted, linux] # Always the same kind of machine.
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      # A pull request is tested as a merge, whose first parent is the base. `base.sha` can lag.
      - id: base
        env:
          BASE: ${{ github.event.merge_group.base_sha || (github.event_name == 'push' && 'HEAD' || 'HEAD^1') }}
        run: echo "sha=$(git rev-parse "$BASE")" >> "$GITHUB_OUTPUT"
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt

      # The key holds the benchmarks and their configuration. So the first run, and a pull request
      # that adds a subject, find no baseline, and measure the base commit themselves.
      - id: stored
        uses: actions/cache/restore@v4
        with:
          path: baseline/report.json
          key: baseline-${{ steps.base.outputs.sha }}-${{ hashFiles('labgates.yaml', 'benchmarks/**') }}
      - if: steps.stored.outputs.cache-hit != 'true'
        uses: actions/checkout@v4
        with:
          ref: ${{ steps.base.outputs.sha }}
          path: base
      - name: Measure the baseline
        if: steps.stored.outputs.cache-hit != 'true'
        run: |
          mkdir -p base/results baseline
          root="$PWD"
          for number in 1 2 3 4 5; do
            (cd base && "$root/benchmarks/run.sh" results "$number")
          done
          # A red report still serves: the comparison says what was wrong with it.
          GITHUB_ACTIONS='' GITHUB_STEP_SUMMARY='' labgates run base -k repeats.cv \
            --lab-config=labgates.yaml --lab-report=base-report || test $? = 1
          cp base-report/report.json baseline/
      - if: steps.stored.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: baseline/report.json
          key: ${{ steps.stored.outputs.cache-primary-key }}

      - name: Measure the branch, and compare
        if: github.event_name != 'push'
        run: |
          mkdir -p results
          for number in 1 2 3 4 5; do
            benchmarks/run.sh results "$number"
          done
          labgates run . -m repeats
      - uses: actions/upload-artifact@v4
        if: always() && github.event_name != 'push'
        with:
          name: benchmarks
          path: labgates-report
