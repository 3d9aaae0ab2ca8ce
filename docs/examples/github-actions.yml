# Copy to .github/workflows/gates.yml, and make `gates` the required check.
name: gates

on:
  pull_request:
  merge_group:
  schedule:
    - cron: "0 2 * * *"

permissions:
  contents: read

env:
  LAB: /workspace
  PROFILE: ${{ github.event_name == 'schedule' && 'nightly' || 'pr' }}

jobs:
  cpu:
    runs-on: [self-hosted, linux] # A runner that can read the lab.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt
      - run: labgates run "$LAB" -n 8 -m "not gpu" --lab-config=labgates.yaml --lab-profile="$PROFILE"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: cpu
          path: labgates-report

  gpu:
    runs-on: [self-hosted, linux] # Add the label of your GPU runners.
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt
      - run: labgates run "$LAB" -m gpu --lab-strict --lab-config=labgates.yaml --lab-profile="$PROFILE"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu
          path: labgates-report

  # GitHub counts a skipped job as a success, so this one always runs and verifies the others.
  gates:
    if: always()
    needs: [cpu, gpu]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          path: jobs
      - run: labgates merge labgates-report jobs/cpu jobs/gpu
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: report
          path: labgates-report
      - if: always() && (needs.cpu.result != 'success' || needs.gpu.result != 'success')
        run: exit 1
