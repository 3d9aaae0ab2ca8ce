# Copy to .github/workflows/benchmarks.yml, and make `benchmarks` a required check.
#
# `benchmarks/run.sh FOLDER NUMBER` is yours. It measures the code in the current directory once,
# and writes FOLDER/runNUMBER.csv. labgates.yaml has:
#
#   repeats:
#     kernels:
#       files: results/branch/run{repeat}.csv
#       baseline_files: results/main/run{repeat}.csv
#       regression: detect
#       cell_by: [op]
#       metrics: {ms: {better: lower}}
name: benchmarks

on: pull_request

permissions:
  contents: read

jobs:
  benchmarks:
    runs-on: [self-hosted, linux] # A runner that does nothing else meanwhile.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt

      # The branch's benchmarks measure both sides. So the first run, and a pull request that adds
      # a subject, have a baseline too.
      - name: Run both sides in turn
        run: |
          mkdir -p results/main results/branch
          root="$PWD"
          for number in 1 2 3 4 5; do
            (cd base && "$root/benchmarks/run.sh" "$root/results/main" "$number")
            benchmarks/run.sh results/branch "$number"
          done
      - name: Compare
        run: labgates run . -m repeats
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: benchmarks
          path: labgates-report
