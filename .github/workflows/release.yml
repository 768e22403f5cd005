name: Release
on:
  release:
    types: [published]
permissions:
  contents: write
jobs:
  program:
    runs-on: windows-latest
    timeout-minutes: 20
    defaults:
      run:
        shell: bash
    env:
      ORT_DISABLE_TELEMETRY: "1"
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install ".[program]"
      - name: Fetch DirectML's licence, which its wheel lacks
        run: nuget install Microsoft.AI.DirectML -ExcludeVersion -OutputDirectory nuget
      - run: python scripts/build_program.py --directml-licence nuget/Microsoft.AI.DirectML/{LICENSE,ThirdPartyNotices}.txt
      - name: Attach the program to the release
        env:
          GH_TOKEN: ${{ github.token }}
          TAG: ${{ github.event.release.tag_name }}
        run: gh release upload "$TAG" dist/bisect-ort-windows.zip --clobber --repo "$GITHUB_REPOSITORY"
