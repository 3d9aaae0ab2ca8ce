# Copy to .github/workflows/benchmarks.yml, and make `benchmarks` a required check.
#
# `benchmarks/run.sh FILE` is yours. It measures the code in the current directory once, and writes
# FILE in any format that labgates reads. Without `{output}`, the command itself is timed.
name: benchmarks

on:
  pull_request:
  merge_group:

permissions:
  contents: read

jobs:
  benchmarks:
    runs-on: ubuntu-latest
    env:
      # A pull request is tested as a merge, whose first parent is the base. `base.sha` can lag
      # behind it, and so hide or fake a regression.
      BASE: ${{ github.event.merge_group.base_sha || 'HEAD^1' }}
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt

      # The branch's script measures both sides, so a pull request may add a benchmark.
      - name: Run both sides in turn
        shell: bash
        run: |
          labgates compare --base "$BASE" '"$GITHUB_WORKSPACE"/benchmarks/run.sh {output}' \
            --markdown | tee "$GITHUB_STEP_SUMMARY"
