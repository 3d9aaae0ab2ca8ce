# Copy to .github/workflows/benchmarks.yml, and make `benchmarks` a required check.
# Each commit of main stores its report, and a pull request fetches that of its base.
#
# `benchmarks/run.sh FOLDER NUMBER` is yours. It measures the code in the current directory once,
# and writes FOLDER/runNUMBER.csv, with the machine's CPU in a column. labgates.yaml has:
#
#   repeats:
#     kernels:
#       files: results/run{repeat}.csv
#       baseline: baseline/report.json
#       regression: detect
#       cell_by: [op]
#       metrics: {ms: {better: lower}}
#       same: [cpu]
name: benchmarks

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  BASE: ${{ github.event.pull_request.base.sha || github.sha }}

jobs:
  benchmarks:
    runs-on: [self-hosted, linux] # Always the same kind of machine.
    steps:
      - uses: actions/checkout@v4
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
          key: baseline-${{ env.BASE }}-${{ hashFiles('labgates.yaml', 'benchmarks/**') }}
      - if: steps.stored.outputs.cache-hit != 'true'
        uses: actions/checkout@v4
        with:
          ref: ${{ env.BASE }}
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
        if: github.event_name == 'pull_request'
        run: |
          mkdir -p results
          for number in 1 2 3 4 5; do
            benchmarks/run.sh results "$number"
          done
          labgates run . -m repeats
      - uses: actions/upload-artifact@v4
        if: always() && github.event_name == 'pull_request'
        with:
          name: benchmarks
          path: labgates-report
