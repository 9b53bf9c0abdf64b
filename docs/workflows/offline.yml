name: NPU compile, with no NPU
on: [push, pull_request]
jobs:
  compile:
    runs-on: windows-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        platform: [meteor-lake, lunar-lake, panther-lake]
        openvino: ["2026.3.0"] # the release that you ship; 2026.2.1 fails here
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install "git+$env:SOURCE"
        env:
          SOURCE: ${{ vars.NPUDOCTOR_GIT_URL }}
      - run: npudoctor smoke --platform ${{ matrix.platform }} --openvino ${{ matrix.openvino }} --out smoke
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: bundle-${{ matrix.platform }}-${{ matrix.openvino }}
          path: smoke/bundle.zip
