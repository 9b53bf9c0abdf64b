name: NPU smoke test
on:
  push:
    branches: [main]
  schedule:
    - cron: "0 3 * * *"
concurrency: npu # one job on the device at a time
jobs:
  smoke:
    runs-on: [self-hosted, windows] # add the label of your NPU machine
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "git+$env:SOURCE"
        env:
          SOURCE: ${{ vars.NPUDOCTOR_GIT_URL }}
      - run: npudoctor env
      - run: npudoctor smoke --device NPU --junit smoke/junit.xml --out smoke
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: npu-smoke
          path: |
            smoke/junit.xml
            smoke/bundle.zip
